"""`init`: from a Proxmox token to a config, a stack and a plan."""
