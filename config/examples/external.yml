# yaml-language-server: $schema=../../config.schema.json
# A second NIC on a routed subnet carries the Kubernetes API and the load balancers, without NAT.
# It needs Talos 1.13, and keeps kube-proxy: see docs/networking.md.
name: edge

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  nodes: [pve1, pve2, pve3]
  network:
    cluster:
      bridge: vmbr0
      vlan: 100
    external:
      bridge: vmbr0
      vlan: 200
      cidr: 203.0.113.0/24
      gateway: 203.0.113.1
      anchor_cidr: 169.254.32.0/20
      kubeapi_vip: 203.0.113.10
      ingress_pool: 203.0.113.20-203.0.113.29

network:
  cidr: 10.0.100.0/24
  dns: [10.0.100.1]

controlplane:
  count: 3
  memory: 4GiB

workers:
  apps:
    count: 1
    cores: 4
    memory: 16GiB
    disk: 100GiB

addons:
  metallb: {enabled: true}
