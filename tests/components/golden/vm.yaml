agent:
  enabled: true
  waitForIp:
    disabled: true
bios: ovmf
bootOrders:
- scsi0
cdrom:
  fileId: none
  interface: ide0
cpu:
  cores: 4.0
  type: host
description: Talos controlplane of prod, managed by talos-proxmox
disks:
- datastoreId: local-lvm
  discard: 'on'
  fileFormat: raw
  importFrom: local:import/talos-prod-ce4c980550dd-v1.13.9.qcow2
  interface: scsi0
  iothread: true
  size: 50.0
  ssd: true
efiDisk:
  datastoreId: local-lvm
  fileFormat: raw
  preEnrolledKeys: false
  type: 4m
initialization:
  datastoreId: local-lvm
  dns:
    servers:
    - 10.0.0.1
  interface: ide2
  ipConfigs:
  - ipv4:
      address: 10.0.0.11/24
      gateway: 10.0.0.1
machine: q35
memory:
  dedicated: 8192.0
name: cp-1
networkDevices:
- bridge: vmbr0
  macAddress: 02:AC:F9:DD:B6:A1
  model: virtio
  mtu: 1.0
nodeName: pve1
onBoot: true
operatingSystem:
  type: l26
rebootAfterUpdate: false
scsiHardware: virtio-scsi-single
serialDevices:
- device: socket
started: true
stopOnDestroy: true
tags:
- cluster-prod
- id-0123456789ab
- talos
vmId: 101.0
