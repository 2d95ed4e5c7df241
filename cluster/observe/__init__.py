"""Questions to Proxmox, the nodes and Kubernetes. Nothing here changes them."""
