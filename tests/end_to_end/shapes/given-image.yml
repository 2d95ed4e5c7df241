# An image that is already on Proxmox, and a registry that wants a login.
name: given

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  network:
    cluster: {bridge: vmbr0}

network:
  cidr: 10.0.0.0/24

talos:
  mirrors:
    "*": {url: "https://registry.example.net", login: registryLogin}

controlplane:
  encryption: node-id
  nodes:
    solo: {host: pve1, ip: 10.0.0.11}
