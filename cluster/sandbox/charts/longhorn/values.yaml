# The upstream keys that have an effect here, at their upstream defaults.
global: {imageRegistry: "", tolerations: [], nodeSelector: {}}
image:
  longhorn:
    engine: {repository: longhornio/longhorn-engine, tag: v1.12.1}
    manager: {repository: longhornio/longhorn-manager, tag: v1.12.1}
    ui: {repository: longhornio/longhorn-ui, tag: v1.12.1}
    instanceManager: {repository: longhornio/longhorn-instance-manager, tag: v1.12.1}
    shareManager: {repository: longhornio/longhorn-share-manager, tag: v1.12.1}
  csi:
    attacher: {repository: longhornio/csi-attacher, tag: v4.12.0}
    provisioner: {repository: longhornio/csi-provisioner, tag: v5.3.0}
persistence:
  createStorageClass: true
  defaultClass: true
  defaultFsType: ext4
  defaultClassReplicaCount: 3
  reclaimPolicy: Delete
  volumeBindingMode: Immediate
defaultSettings:
  defaultDataPath: null
  defaultReplicaCount: null
  createDefaultDiskLabeledNodes: null
  deletingConfirmationFlag: null
  nodeDrainPolicy: null
  taintToleration: null
preUpgradeChecker: {jobEnabled: true}
longhornManager:
  tolerations: []
  nodeSelector: {}
  updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}
longhornDriver: {tolerations: [], nodeSelector: {}}
longhornUI: {replicas: 2, tolerations: [], nodeSelector: {}}
