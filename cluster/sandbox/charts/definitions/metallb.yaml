IPAddressPool:
  api: metallb.io/v1beta1
  namespaced: true
  spec:
    addresses!: [string]
    autoAssign: boolean
    avoidBuggyIPs: boolean
    serviceAllocation:
      priority: integer
      namespaces: [string]
      namespaceSelectors: [selector]
      serviceSelectors: [selector]
L2Advertisement:
  api: metallb.io/v1beta1
  namespaced: true
  spec:
    interfaces: [string]
    ipAddressPools: [string]
    ipAddressPoolSelectors: [selector]
    nodeSelectors: [selector]
    serviceSelectors: [selector]
BGPAdvertisement: {api: metallb.io/v1beta1, namespaced: true, spec: object}
BGPPeer: {api: metallb.io/v1beta2, namespaced: true, spec: object}
