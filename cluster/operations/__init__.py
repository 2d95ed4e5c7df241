"""What the commands do to a site or a stack."""
