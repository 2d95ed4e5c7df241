# The upstream keys that have an effect here, at their upstream defaults.
nameOverride: ""
fullnameOverride: ""
replicaCount: 1
priorityClassName: system-cluster-critical
serviceAccount: {create: true, name: ""}
existingConfigSecret: null
existingConfigSecretKey: config.yaml
config:
  features: {provider: default}
  clusters: []
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
podAnnotations: {}
hostAliases: []
nodeSelector: {}
affinity: {}
extraVolumes: []
extraVolumeMounts: []
createNamespace: false
provisionerName: csi.proxmox.sinextra.dev
configFile: /etc/proxmox/config.yaml
storageClass: []
tolerations: []
controller:
  podAnnotations: {}
  plugin:
    image: {repository: ghcr.io/sergelogvinov/proxmox-csi-controller, tag: ""}
    resources:
      requests: {cpu: 10m, memory: 16Mi}
node:
  plugin:
    image: {repository: ghcr.io/sergelogvinov/proxmox-csi-node, tag: ""}
    resources: {}
  kubeletDir: /var/lib/kubelet
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: karpenter.sh/disrupted, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
