# Three schedulable control planes of unequal size, on reserved DHCP addresses, behind a name.
name: unequal

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  network:
    cluster: {bridge: vmbr0, kubeapi_vip: 10.0.0.10}

network:
  cidr: 10.0.0.0/24
  dhcp: true
  endpoint: k8s.example.net
  cert_names: [api.example.net, 192.0.2.7]

controlplane:
  start_order: 1
  vm: {tags: [Etcd], cpu: {flags: [+aes]}, tabletDevice: false}
  nodes:
    big: {host: pve1, ip: 10.0.0.11, mac: "02:00:00:00:00:11", cores: 16, memory: 64GiB, pci: [nic, nic]}
    middling: {host: pve2, ip: 10.0.0.12, mac: "02:00:00:00:00:12", storage: tank, disk: 200GiB}
    small: {host: pve3, ip: 10.0.0.13, mac: "02:00:00:00:00:13", memory: 2GiB, start_order: 2}
