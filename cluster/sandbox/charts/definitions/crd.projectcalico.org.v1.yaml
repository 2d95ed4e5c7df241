Installation:
  api: operator.tigera.io/v1
  spec:
    calicoNetwork:
      bgp: Enabled|Disabled
      bpfNetworkBootstrap: Enabled|Disabled
      clusterRoutingMode: BIRD|Felix
      containerIPForwarding: Enabled|Disabled
      hostPorts: Enabled|Disabled
      kubeProxyManagement: Enabled|Disabled
      linuxDataplane: Iptables|BPF|VPP|Nftables
      linuxPolicySetupTimeoutSeconds: integer
      mtu: integer
      multiInterfaceMode: None|Multus
      nodeAddressAutodetectionV4: &detection
        canReach: string
        cidrs: [string]
        firstFound: boolean
        interface: string
        kubernetes: NodeInternalIP
        skipInterface: string
      nodeAddressAutodetectionV6: *detection
      sysctl: [object]
      ipPools:
        - cidr!: string
          name: string
          allowedUses: [string]
          assignmentMode: string
          blockSize: integer
          disableBGPExport: boolean
          disableNewAllocations: boolean
          encapsulation: IPIP|IPIPCrossSubnet|VXLAN|VXLANCrossSubnet|None
          natOutgoing: Enabled|Disabled
          nodeSelector: string
    calicoKubeControllersDeployment: object
    calicoNodeDaemonSet: object
    cni: object
    controlPlaneNodeSelector: object
    controlPlaneReplicas: integer
    controlPlaneTolerations: [object]
    csiNodeDriverDaemonSet: object
    flexVolumePath: string
    imagePath: string
    imagePrefix: string
    imagePullSecrets: [{name: string}]
    kubeletVolumePluginPath: string
    kubernetesProvider: string
    logging: object
    nodeMetricsPort: integer
    nodeUpdateStrategy: object
    nonPrivileged: string
    proxy: object
    registry: string
    serviceCIDRs: [string]
    typhaDeployment: object
    typhaMetricsPort: integer
    variant: string
APIServer: {api: operator.tigera.io/v1, spec: object}
Goldmane: {api: operator.tigera.io/v1, spec: object}
Whisker: {api: operator.tigera.io/v1, spec: object}
TigeraStatus: {api: operator.tigera.io/v1, spec: object}
FelixConfiguration: {api: crd.projectcalico.org/v1, spec: object}
BGPFilter: {api: crd.projectcalico.org/v1, spec: object}
IPPool:
  api: crd.projectcalico.org/v1
  spec:
    cidr!: cidr
    allowedUses: [Workload|Tunnel|LoadBalancer]
    assignmentMode: Automatic|Manual
    blockSize: integer
    disableBGPExport: boolean
    disabled: boolean
    ipipMode: Never|Always|CrossSubnet
    vxlanMode: Never|Always|CrossSubnet
    namespaceSelector: string
    natOutgoing: boolean
    nodeSelector: string
BGPConfiguration:
  api: crd.projectcalico.org/v1
  spec:
    asNumber: integer
    bindMode: None|NodeIP
    communities: [{name: string, value: string}]
    ignoredInterfaces: [string]
    listenPort: integer
    logSeverityScreen: string
    nodeMeshMaxRestartTime: string
    nodeMeshPassword: &password
      secretKeyRef: {key!: string, name: string, optional: boolean}
    nodeToNodeMeshEnabled: boolean
    prefixAdvertisements: [{cidr: cidr, communities: [string]}]
    serviceClusterIPs: [{cidr: cidr}]
    serviceExternalIPs: [{cidr: cidr}]
    serviceLoadBalancerAggregation: Enabled|Disabled
    serviceLoadBalancerIPs: [{cidr: cidr}]
BGPPeer:
  api: crd.projectcalico.org/v1
  spec:
    asNumber: integer
    filters: [string]
    keepOriginalNextHop: boolean
    keepaliveTime: string
    localASNumber: integer
    maxRestartTime: string
    nextHopMode: Auto|Self|Keep
    node: string
    nodeSelector: string
    numAllowedLocalASNumbers: integer
    password: *password
    peerIP: string
    peerSelector: string
    reachableBy: string
    sourceAddress: UseNodeIP|None
    ttlSecurity: integer
