# The upstream keys that have an effect here, at their upstream defaults.
nameOverride: ""
fullnameOverride: ""
loadBalancerClass: ""
controller:
  image: {repository: quay.io/metallb/controller, tag: null}
  strategy: {type: RollingUpdate}
  nodeSelector: {}
  tolerations: []
speaker:
  enabled: true
  image: {repository: quay.io/metallb/speaker, tag: null}
  tolerateMaster: true
  ignoreExcludeLB: false
  memberlist: {enabled: true}
  updateStrategy: {type: RollingUpdate}
  nodeSelector: {}
  tolerations: []
crds: {validationFailurePolicy: Fail}
frrk8s: {enabled: true}
