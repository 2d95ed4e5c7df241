# The upstream keys that have an effect here, at their upstream defaults.
installation:
  enabled: true
  kubeletVolumePluginPath: None
  kubernetesProvider: ""
  controlPlaneReplicas: 2
  controlPlaneNodeSelector: {}
  controlPlaneTolerations: []
  nonPrivileged: Disabled
apiServer: {enabled: true}
goldmane: {enabled: true}
whisker: {enabled: true}
defaultFelixConfiguration: {enabled: false}
kubernetesServiceEndpoint: {host: "", port: "6443"}
tigeraOperator: {registry: quay.io, image: tigera/operator, version: v1.42.3}
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {effect: NoExecute, operator: Exists}
  - {effect: NoSchedule, operator: Exists}
