name: talos-proxmox
description: A Talos Kubernetes cluster on Proxmox
runtime:
  name: python
  options:
    virtualenv: .venv
