# yaml-language-server: $schema=../config.schema.json
name: prod
proxmox:
  url: https://pve1.example.net:8006
  region: cluster-1
  storage: local-lvm
  iso_storage: local
  network:
    cluster: {bridge: vmbr0, kubeapi_vip: 10.0.0.10}

network:
  cidr: 10.0.0.0/24
  gateway: 10.0.0.1
  dns: [10.0.0.1]

controlplane:
  cores: 4
  memory: 8GiB
  disk: 50GiB
  nodes:
    cp-1: {host: pve1, vmid: 101, ip: 10.0.0.11}
    cp-2: {host: pve2, vmid: 102, ip: 10.0.0.12}
    cp-3: {host: pve3, vmid: 103, ip: 10.0.0.13}

workers:
  general:
    cores: 4
    memory: 16GiB
    disk: 100GiB
    nodes:
      worker-1: {host: pve1, vmid: 111, ip: 10.0.0.21}
      worker-2: {host: pve2, vmid: 112, ip: 10.0.0.22}
      worker-3: {host: pve3, vmid: 113, ip: 10.0.0.23}
