"""What a site without the internet must mirror."""
