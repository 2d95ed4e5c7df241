# Longhorn on a control plane that takes workloads, and on two workers that share a host.
name: lab
proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: local
  network:
    cluster: {bridge: vmbr0, kubeapi_vip: 10.0.0.10}
network:
  cidr: 10.0.0.0/24
controlplane:
  schedulable: true
  image: longhorn
  nodes:
    cp-1: {host: pve1, ip: 10.0.0.11}
workers:
  general:
    image: longhorn
    nodes:
      w-1: {host: pve2, ip: 10.0.0.21}
      w-2: {host: pve2, ip: 10.0.0.22}
addons:
  longhorn: {enabled: true}
