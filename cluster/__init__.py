"""A Talos Kubernetes cluster on Proxmox, from one config file."""
