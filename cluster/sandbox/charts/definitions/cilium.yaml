CiliumLoadBalancerIPPool:
  api: cilium.io/v2,v2alpha1
  spec:
    blocks: [{cidr: cidr, start: string, stop: string}]
    allowFirstLastIPs: Yes|No
    disabled: boolean
    serviceSelector: selector
CiliumL2AnnouncementPolicy:
  api: cilium.io/v2alpha1
  spec:
    externalIPs: boolean
    loadBalancerIPs: boolean
    interfaces: [string]
    nodeSelector: selector
    serviceSelector: selector
CiliumNetworkPolicy: {api: cilium.io/v2, namespaced: true, spec: object, specs: [object]}
CiliumClusterwideNetworkPolicy: {api: cilium.io/v2, spec: object, specs: [object]}
CiliumBGPClusterConfig:
  api: cilium.io/v2,v2alpha1
  spec:
    nodeSelector: selector
    bgpInstances!:
      - name!: string
        localASN: integer
        localPort: integer
        peers:
          - name!: string
            peerASN: integer
            peerAddress: string
            peerConfigRef: {name!: string}
            autoDiscovery: object
CiliumBGPPeerConfig:
  api: cilium.io/v2,v2alpha1
  spec:
    authSecretRef: string
    ebgpMultihop: integer
    families: [{afi!: ipv4|ipv6, safi!: unicast|multicast, advertisements: selector}]
    gracefulRestart: {enabled!: boolean, restartTimeSeconds: integer}
    timers: {connectRetryTimeSeconds: integer, holdTimeSeconds: integer, keepAliveTimeSeconds: integer}
    transport: {peerPort: integer, sourceInterface: string}
CiliumBGPAdvertisement:
  api: cilium.io/v2,v2alpha1
  spec:
    advertisements!:
      - advertisementType!: PodCIDR|CiliumPodIPPool|Service|Interface
        attributes: object
        interface: {name!: string}
        selector: selector
        service:
          addresses!: [LoadBalancerIP|ClusterIP|ExternalIP]
          aggregationLengthIPv4: integer
          aggregationLengthIPv6: integer
