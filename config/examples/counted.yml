# yaml-language-server: $schema=../../config.schema.json
# Pools by count, spread over the hosts, on a VLAN, with Ceph RBD volumes.
name: lab

proxmox:
  url: https://pve1.example.net:8006
  storage: local-lvm
  iso_storage: cephfs
  nodes: [pve1, pve2, pve3]
  network:
    cluster: {bridge: vmbr0, vlan: 100, kubeapi_vip: 10.0.100.2}

network:
  cidr: 10.0.100.0/24
  dns: [10.0.100.1]

talos:
  patches:
    - patches/time.yaml

controlplane:
  count: 3
  cores: 2
  memory: 4GiB
  disk: 32GiB

workers:
  apps:
    count: 2
    cores: 4
    memory: 16GiB
    disk: 100GiB
    labels: {node-role.kubernetes.io/worker: "", example.net/tier: apps}
  batch:
    count: 1
    cores: 8
    memory: 32GiB
    disk: 100GiB
    taints: [dedicated=batch:NoSchedule]
    patches:
      - machine:
          sysctls: {vm.max_map_count: "262144"}

addons:
  cilium:
    values:
      hubble: {enabled: false}
  proxmox-csi:
    storage_classes:
      ceph: {storage: ceph-rbd, fstype: xfs, volume_binding_mode: Immediate, default: true}
      keep: {storage: local-lvm, reclaim_policy: Retain}
