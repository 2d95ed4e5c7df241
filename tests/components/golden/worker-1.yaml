version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: redacted
    ca:
        crt: redacted
        key: redacted
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.35.2
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 10.0.0.0/24
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/sda
        image: factory.talos.dev/nocloud-installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515:v1.13.9
        wipe: false
        grubUseUKICmdline: true
    features:
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
cluster:
    id: redacted
    secret: redacted
    controlPlane:
        endpoint: https://10.0.0.10:6443
    clusterName: prod
    network:
        cni:
            name: none
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: redacted
    ca:
        crt: redacted
        key: redacted
    proxy:
        disabled: true
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
    externalCloudProvider:
        enabled: true
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: worker-1
---
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
    match: mac(link.permanent_addr) == "02:23:cd:99:9c:60"
---
apiVersion: v1alpha1
kind: LinkConfig
name: net0
up: true
addresses:
    - address: 10.0.0.21/24
routes:
    - gateway: 10.0.0.1
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
    - address: 10.0.0.1
