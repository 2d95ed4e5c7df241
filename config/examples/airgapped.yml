# yaml-language-server: $schema=../../config.schema.json
# No way out: the site's own registry and Image Factory, SecureBoot, and BGP to the router.
name: talos-proxmox-cluster
air_gapped: true
cni: calico

proxmox:
  url: https://proxmox2.mgmt.lab.internal:8006
  storage: data
  iso_storage: local
  network:
    cluster: {bridge: vmbr3}

network:
  cidr: 10.10.100.0/24
  gateway: 10.10.100.1
  dns: [10.10.100.1]
  search_domains: [srv.lab.internal]

talos:
  platform: metal
  secure_boot: true
  factory: https://registry.mgmt.lab.internal:9443
  trusted_roots: [site-ca.pem]
  ntp: [10.10.100.1]
  mirrors:
    docker.io: https://registry.mgmt.lab.internal/v2/proxy-docker.io
    gcr.io: https://registry.mgmt.lab.internal/v2/proxy-gcr.io
    ghcr.io: https://registry.mgmt.lab.internal/v2/proxy-ghcr.io
    quay.io: https://registry.mgmt.lab.internal/v2/proxy-quay.io
    registry.k8s.io: https://registry.mgmt.lab.internal/v2/proxy-registry.k8s.io

controlplane:
  <<: &vm
    host: proxmox2
    cores: 4
    scsi_controller: virtio-scsi-pci
    rng: true
    vm: {vga: {type: std}}
  memory: 6GiB
  disk: 64GiB
  start_order: 3
  nodes:
    talos-cp-1: {ip: 10.10.100.10}

workers:
  general:
    <<: *vm
    memory: 8172MiB
    disk: 100GiB
    start_order: 4
    nodes:
      talos-worker-1: {ip: 10.10.100.11}

addons:
  mirror: oci://registry.mgmt.lab.internal/charts
  calico:
    bgp: {asn: 64512, peers: {pfsense: {address: 10.10.100.1, asn: 64520}}}
    mesh: false
    nat: false
    pool: 10.50.0.0/24
  haproxy:
    address: 172.16.100.10
    bgp: {asn: 64513, peers: {pfsense: {address: 172.16.100.1, asn: 64520}}}
    namespaces: [echo]
  manifests: [manifests/echo.yaml]
