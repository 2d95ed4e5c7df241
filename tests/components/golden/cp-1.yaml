version: v1alpha1
debug: false
persist: true
machine:
    type: controlplane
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
    nodeLabels:
        node.kubernetes.io/exclude-from-external-load-balancers: ""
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
    secretboxEncryptionSecret: redacted
    ca:
        crt: redacted
        key: redacted
    aggregatorCA:
        crt: redacted
        key: redacted
    serviceAccount:
        key: redacted
    apiServer:
        image: registry.k8s.io/kube-apiserver:v1.35.2
        extraArgs:
            api-audiences: https://10.0.0.10:6443
            service-account-issuer: https://10.0.0.10:6443
        admissionControl:
            - name: PodSecurity
              configuration:
                apiVersion: pod-security.admission.config.k8s.io/v1alpha1
                defaults:
                    audit: restricted
                    audit-version: latest
                    enforce: baseline
                    enforce-version: latest
                    warn: restricted
                    warn-version: latest
                exemptions:
                    namespaces:
                        - kube-system
                    runtimeClasses: []
                    usernames: []
                kind: PodSecurityConfiguration
        auditPolicy:
            apiVersion: audit.k8s.io/v1
            kind: Policy
            rules:
                - level: Metadata
    controllerManager:
        image: registry.k8s.io/kube-controller-manager:v1.35.2
    proxy:
        disabled: true
        image: registry.k8s.io/kube-proxy:v1.35.2
    scheduler:
        image: registry.k8s.io/kube-scheduler:v1.35.2
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
    etcd:
        ca:
            crt: redacted
            key: redacted
        advertisedSubnets:
            - 10.0.0.0/24
    externalCloudProvider:
        enabled: true
    allowSchedulingOnControlPlanes: false
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: cp-1
---
apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
    match: mac(link.permanent_addr) == "02:ac:f9:dd:b6:a1"
---
apiVersion: v1alpha1
kind: LinkConfig
name: net0
up: true
addresses:
    - address: 10.0.0.11/24
routes:
    - gateway: 10.0.0.1
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
    - address: 10.0.0.1
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 10.0.0.10
link: net0
