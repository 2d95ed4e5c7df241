# yaml-language-server: $schema=../../config.schema.json
# One host with a GPU: three control planes and four workers, 32 vCPU and 82 GiB in all.
name: talos-cluster

proxmox:
  url: https://pve.example.net:8006
  storage: local-lvm
  iso_storage: local
  reserved_memory: 8GiB
  network:
    cluster: {bridge: vmbr0, kubeapi_vip: 192.168.1.210}

network:
  cidr: 192.168.1.0/24
  gateway: 192.168.1.254
  dns: [1.1.1.1, 192.168.1.254]

talos:
  # A node first boots on DHCP, gets its config there, and then holds its `ip`.
  platform: metal

controlplane:
  host: pve
  image: longhorn
  cores: 4
  cpu_units: 1024  # On a busy host, etcd and the API server come first.
  memory: 8GiB
  memory_floor: 4GiB
  disk: 50GiB
  nodes:
    k8s-controller1: {ip: 192.168.1.211}
    k8s-controller2: {ip: 192.168.1.212}
    k8s-controller3: {ip: 192.168.1.213}

workers:
  general:
    host: pve
    image: longhorn
    cores: 4
    cpu_units: 100
    memory: 14GiB
    memory_floor: 8GiB
    disk: 200GiB
    labels: {node.longhorn.io/create-default-disk: config}
    patches:
      - machine:
          kernel:
            modules: [{name: nbd}, {name: iscsi_tcp}, {name: configfs}]
          kubelet:
            extraConfig:
              # Images and replicas share /var, so the usual 15% would evict Longhorn too early.
              # The kubelet drops any limit that is left out here.
              evictionHard:
                imagefs.available: 10%
                imagefs.inodesFree: 5%
                nodefs.available: 10%
                nodefs.inodesFree: 5%
                memory.available: 100Mi
    nodes:
      k8s-worker1: {ip: 192.168.1.221}
      k8s-worker2: {ip: 192.168.1.222}
      k8s-worker3: {ip: 192.168.1.223}
      k8s-worker4:
        ip: 192.168.1.224
        image: gpu
        cores: 8
        memory: 16GiB
        disk: 250GiB
        pci: [gpu]  # A name under Datacenter > Resource Mappings.
        taints: [dedicated=ai:NoSchedule]

addons:
  cilium:
    pool: 192.168.1.220-192.168.1.230  # The workers' addresses are cut out.
  longhorn: {enabled: true}
  nvidia-device-plugin: {enabled: true}
