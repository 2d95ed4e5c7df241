"""The ways out: Proxmox, talosctl, Kubernetes and the Pulumi stack."""
