"""A site in memory. It follows Proxmox, Talos, Kubernetes and Pulumi, and imports no product."""
