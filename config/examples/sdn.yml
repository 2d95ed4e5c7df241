# yaml-language-server: $schema=../../config.schema.json
# A cluster on an EVPN network of its own, which the first run makes.
# The hosts need FRR, and this machine a route to 10.40.0.0/24: see docs/networking.md.
name: overlay

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  nodes: [pve1, pve2, pve3]
  network:
    cluster:
      sdn:  # `sdn: {}` takes every default
        exit_nodes: [pve1, pve3]
        primary_exit_node: pve1
        mtu: 8950  # the hosts' links have 9000
      kubeapi_vip: 10.40.0.2

network:
  cidr: 10.40.0.0/24  # the gateway is .1, control planes start at .11, workers at .61
  dns: [10.0.0.1]

controlplane:
  count: 3
  memory: 4GiB

workers:
  apps:
    count: 1
    cores: 4
    memory: 16GiB
    disk: 100GiB
