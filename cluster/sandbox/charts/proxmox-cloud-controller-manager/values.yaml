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
image: {repository: ghcr.io/sergelogvinov/proxmox-cloud-controller-manager, tag: ""}
enabledControllers: [cloud-node, cloud-node-lifecycle]
extraArgs: []
extraEnvs: []
useDaemonSet: false
dnsPolicy: ""
resources:
  requests: {cpu: 10m, memory: 32Mi}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
