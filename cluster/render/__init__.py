"""The plan as Talos patches, Helm values and Proxmox grants."""
