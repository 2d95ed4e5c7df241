"""What `init` reads, proposes and writes."""
