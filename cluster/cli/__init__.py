"""The `talos-proxmox` command, which the justfile calls."""
