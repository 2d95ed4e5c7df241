# The upstream keys that have an effect here, at their upstream defaults.
image: {repository: nvcr.io/nvidia/k8s-device-plugin, tag: ""}
nameOverride: ""
fullnameOverride: ""
allowDefaultNamespace: false
runtimeClassName: null
priorityClassName: system-node-critical
updateStrategy: {type: RollingUpdate}
nodeSelector: {}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
        - matchExpressions:
            - {key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}
        - matchExpressions:
            - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
