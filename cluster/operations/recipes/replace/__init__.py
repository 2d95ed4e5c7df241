"""`replace`: rebuilding nodes, dead or alive."""
