# One node in all: IPv6, jumbo frames, a storage NIC, and encrypted disks, from the SecureBoot ISO.
name: dual

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  network:
    cluster: {bridge: vmbr0}
    storage: {bridge: vmbr1, vlan: 30, cidr: 10.0.30.0/24, mtu: 9000}

network:
  cidr: 10.0.0.0/24
  mtu: 9000
  ipv6: {cidr: "fd00:10::/64", gateway: "fd00:10::1"}

talos:
  secure_boot: true

controlplane:
  encryption: tpm
  data_disks:
    media: {size: 500GiB, storage: tank}
    scratch: {size: 20GiB}
  nodes:
    solo: {host: pve1, ip: 10.0.0.11}
