cilium:
  ipam:
    mode: kubernetes
  kubeProxyReplacement: true
  k8sServiceHost: localhost
  k8sServicePort: 7445
  cgroup:
    hostRoot: /sys/fs/cgroup
    autoMount:
      enabled: false
  securityContext:
    capabilities:
      ciliumAgent:
      - NET_ADMIN
      - SYS_ADMIN
      - SYS_RESOURCE
      - CHOWN
      - DAC_OVERRIDE
      - FOWNER
      - IPC_LOCK
      - KILL
      - NET_RAW
      - SETGID
      - SETUID
      - SYSLOG
      cleanCiliumState:
      - NET_ADMIN
      - SYS_ADMIN
      - SYS_RESOURCE
  rollOutCiliumPods: true
  envoy:
    rollOutPods: true
  operator:
    rollOutPods: true
    replicas: 2
  hubble:
    tls:
      auto:
        method: cronJob
  certgen:
    tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
    - key: node.cloudprovider.kubernetes.io/uninitialized
      operator: Exists
proxmox-ccm:
  existingConfigSecret: proxmox-ccm
  podAnnotations:
    checksum/proxmox-access: 40a773d3390c7a601ce2f577fbb69b3c3532f771c1cc6cf5b3e09489380420fb
  useDaemonSet: true
  extraEnvs:
  - name: KUBERNETES_SERVICE_HOST
    value: localhost
  - name: KUBERNETES_SERVICE_PORT
    value: '7445'
  nodeSelector:
    node-role.kubernetes.io/control-plane: ''
  tolerations:
  - operator: Exists
proxmox-csi:
  existingConfigSecret: proxmox-csi
  controller:
    podAnnotations:
      checksum/proxmox-access: 57cb2722a84b86acbb4b42c14be2d67247451c40afa844954a0663d050e7748f
  nodeSelector:
    node-role.kubernetes.io/control-plane: ''
  tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
  node:
    tolerations:
    - operator: Exists
  storageClass:
  - name: proxmox
    storage: local-lvm
    fstype: ext4
    reclaimPolicy: Delete
    volumeBindingMode: WaitForFirstConsumer
    ssd: false
    annotations:
      storageclass.kubernetes.io/is-default-class: 'true'
