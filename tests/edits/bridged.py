"""The edits that are tried on a cluster of two nodes on a bridge, with Cilium."""

from tests.addons import BGP, thing
from tests.edits.look import APPS, CORE, STORAGE
from tests.edits.rows import (
    OTHER_CHARTS,
    Cluster,
    Round,
    Row,
    exists,
    key,
    link_mtu,
    option,
    pin,
    source,
    switched_off,
)
from tests.support import GONE

CP, WORKER, POOL = "cp-1", "worker-1", "workers/general"
CILIUM, NETWORKING = "/apis/cilium.io/v2", "/apis/networking.k8s.io/v1"
CCM = "proxmox-ccm-proxmox-cloud-controller-manager"
CSI = "proxmox-csi-proxmox-csi-plugin-controller"
CHARTS = "https://charts.example.net"
REGISTRY = "https://registry.example.net"
UNIT, BIRD = "haproxy-ingress.service", "bird.conf"
SPARE = {"address": "10.0.0.3", "asn": 64530}
WEB = {"source": CHARTS, "version": "1.0.0"}
ZONE = "topology.kubernetes.io/zone"

BRIDGED = Cluster(
    config={
        "proxmox/network/storage": {"bridge": "vmbr2", "cidr": "10.1.0.0/24"},
        "network/ipv6": {"cidr": "fd00:1::/64"},
        "talos/mirrors": {
            name: {"url": f"{REGISTRY}/{name}"} for name in ("moved", "literal", "private")
        },
        "controlplane": {
            "image": "longhorn",
            "schedulable": True,
            "nodes": {CP: {"host": "pve1", "vmid": 101, "ip": "10.0.0.11"}},
        },
        POOL: {
            "image": "gpu",
            "memory_floor": "2GiB",
            "pci": ["gpu"],
            "data_disks": {"old": {"size": "10GiB"}},
            "nodes": {WORKER: {"host": "pve2", "vmid": 111, "ip": "10.0.0.21"}},
        },
        "workers/counted": {"image": "longhorn", "count": 0},
        "addons": {
            "cilium": {"bgp": BGP},
            "proxmox-csi": {"storage_classes": {"fast": {"storage": "local-lvm"}}},
            "longhorn": {"enabled": True},
            "nvidia-device-plugin": {"enabled": True},
            "haproxy": {
                "address": "10.0.0.5",
                "bgp": {"asn": 64513, "peers": BGP["peers"]},
            },
            "releases": {"web": WEB},
        },
    },
    room={
        "talos/mirrors/private/login": "registryLogin",
        f"{POOL}/start_order": 1,
        f"{POOL}/pci": ["gpu", "other-gpu", "nic"],
        "addons/releases/a": {"source": OTHER_CHARTS, "chart": "web", "version": "2.0.0"},
        "addons/releases/b": WEB | {"chart": "shop"},
        "addons/releases/c": WEB | {"chart": "extra"},
    },
)


def pool(name, value, read, before, after, at=POOL, **options):
    return Row(f"<pool>.{name}", {f"{at}/{name}": value}, read, before, after, **options)


def labels(node):
    def read(site):
        held = site.node(node)["metadata"]["labels"]
        return sorted(held.keys() & {"tier", "node-role.kubernetes.io/edge"})

    return read


def annotation(node, name):
    return lambda site: site.node(node)["metadata"]["annotations"].get(name)


def mirror(site, name):
    return site.active(WORKER, "RegistryMirrorConfig", name).get("endpoints", [{}])[0]


def resolver(site):
    return site.active(WORKER, "ResolverConfig")


def cilium_bgp(site):
    return site.spec(CILIUM, "ciliumbgpclusterconfigs", "talos-proxmox")["bgpInstances"][0]


def cilium_peer(site, name="router"):
    return next((peer for peer in cilium_bgp(site)["peers"] if peer["name"] == name), None)


def cilium_pools(site):
    pools = site.objects(CILIUM, "ciliumloadbalancerippools").values()
    return [block for each in pools for block in each["spec"]["blocks"]]


def longhorn_class(site):
    return site.objects(STORAGE, "storageclasses")["longhorn"]


def pod_security(site):
    held = site.objects(CORE, "namespaces")["web"]["metadata"]["labels"]
    return held.get("pod-security.kubernetes.io/enforce")


def haproxy_reach(site):
    bindings = (
        site.objects("/apis/rbac.authorization.k8s.io/v1", plural)
        for plural in ("clusterrolebindings", "namespaces/default/rolebindings")
    )
    granted = ["haproxy-workloads" in each for each in bindings]
    return granted, site.in_bundle(UNIT, r"--namespace-whitelist=(\S+)")


def is_default_ingress_class(site):
    (only,) = site.objects(NETWORKING, "ingressclasses").values()
    return only["metadata"]["annotations"]["ingressclass.kubernetes.io/is-default-class"]


def device(site):
    held = site.properties(WORKER, "hostpci0")
    return held["mapping"], held.get("pcie", "0"), held.get("rombar", "1"), held.get("mdev")


def joined(node):
    def read(site):
        found = site.objects(CORE, "nodes").get(node)
        return bool(found) and ZONE in found["metadata"]["labels"]

    return read


def annotating(name):
    return [{"machine": {"nodeAnnotations": {name: "yes"}}}]


MARKS = {"tier": "a", "node-role.kubernetes.io/edge": ""}

SETTINGS = [
    key(
        "proxmox.url",
        "https://pve2.example.net:8006",
        lambda site: site.proxmox_access("url"),
        ["https://pve1.example.net:8006/api2/json"] * 2,
        ["https://pve2.example.net:8006/api2/json"] * 2,
    ),
    key(
        "proxmox.tls_verify",
        False,
        lambda site: site.proxmox_access("insecure"),
        [False, False],
        [True, True],
    ),
    # Nothing on a site keeps this. It decides when a run warns.
    key("proxmox.reserved_memory", "1TiB", lambda site: "overcommitted" in site.said, False, True),
    key(
        "proxmox.network.cluster.kubeapi_vip",
        "10.0.0.9",
        lambda site: site.api_answers_at("10.0.0.9", "10.0.0.10"),
        ["10.0.0.10"],
        ["10.0.0.9"],
    ),
    key(
        "network.dns",
        ["10.0.0.53"],
        lambda site: resolver(site)["nameservers"],
        [{"address": "10.0.0.1"}],
        [{"address": "10.0.0.53"}],
    ),
    key(
        "network.search_domains",
        ["example.net"],
        lambda site: resolver(site).get("searchDomains"),
        None,
        {"domains": ["example.net"]},
    ),
    key(
        "network.cert_names",
        ["k8s.example.net"],
        lambda site: site.api_is_certified_as("k8s.example.net"),
        False,
        True,
    ),
    key(
        "network.ipv6.gateway",
        "fd00:1::1",
        lambda site: site.routes(WORKER, family="inet6").get(""),
        None,
        "fd00:1::1",
    ),
    key("talos.patches", annotating("all"), annotation(CP, "all"), None, "yes"),
    key(
        "talos.ntp",
        ["10.0.0.1"],
        lambda site: site.active(WORKER, "TimeSyncConfig").get("ntp"),
        None,
        {"servers": ["10.0.0.1"]},
    ),
    key(
        "talos.discovery",
        False,
        lambda site: site.active(WORKER)["cluster"]["discovery"]["enabled"],
        True,
        False,
    ),
    Row(
        "talos.mirrors",
        {"talos/mirrors/new": f"{REGISTRY}/new"},
        lambda site: mirror(site, "new"),
        {},
        {"url": f"{REGISTRY}/new"},
    ),
    key(
        "talos.mirrors.<moved>.url",
        f"{REGISTRY}/elsewhere",
        lambda site: mirror(site, "moved")["url"],
        f"{REGISTRY}/moved",
        f"{REGISTRY}/elsewhere",
    ),
    key(
        "talos.mirrors.<literal>.override_path",
        True,
        lambda site: mirror(site, "literal").get("overridePath", False),
        False,
        True,
    ),
    pool("memory_floor", "3GiB", option(WORKER, "balloon"), "2048", "3072"),
    pool("labels", MARKS, labels(WORKER), [], sorted(MARKS)),
    pool("labels", MARKS, labels(CP), [], sorted(MARKS), at="controlplane"),
    pool("taints", ["a=b:NoSchedule"], lambda site: site.taints(WORKER), set(), {"a"}),
    pool(
        "taints",
        ["c=d:PreferNoSchedule"],
        lambda site: site.taints(CP),
        set(),
        {"c"},
        at="controlplane",
    ),
    pool("patches", annotating("pool"), annotation(WORKER, "pool"), None, "yes"),
    key(
        "addons.cilium.values",
        {"defaultLBServiceIPAM": "none"},
        lambda site: site.config_map("cilium-config")["default-lb-service-ipam"],
        "lbipam",
        "none",
    ),
    key("addons.cilium.bgp.asn", 64600, lambda site: cilium_bgp(site)["localASN"], 64512, 64600),
    Row(
        "addons.cilium.bgp.peers",
        {"addons/cilium/bgp/peers/spare": SPARE},
        lambda site: bool(cilium_peer(site, "spare")),
        False,
        True,
    ),
    key(
        "addons.cilium.bgp.peers.<router>.address",
        "10.0.0.2",
        lambda site: cilium_peer(site)["peerAddress"],
        "10.0.0.1",
        "10.0.0.2",
    ),
    key(
        "addons.cilium.bgp.peers.<router>.asn",
        64521,
        lambda site: cilium_peer(site)["peerASN"],
        64520,
        64521,
    ),
    key(
        "addons.proxmox-ccm.values",
        {"extraArgs": ["--concurrent-node-syncs=2"]},
        lambda site: "--concurrent-node-syncs=2" in str(site.pod("daemonsets", CCM)),
        False,
        True,
    ),
    key(
        "addons.proxmox-csi.values",
        {"replicaCount": 2},
        lambda site: site.spec(APPS, "deployments", CSI)["replicas"],
        1,
        2,
    ),
    Row(
        "addons.proxmox-csi.storage_classes",
        {"addons/proxmox-csi/storage_classes/more": {"storage": "local-lvm"}},
        exists(STORAGE, "storageclasses", "more"),
        False,
        True,
    ),
    key(
        "addons.longhorn.values",
        {"persistence": {"reclaimPolicy": "Retain"}},
        lambda site: longhorn_class(site)["reclaimPolicy"],
        "Delete",
        "Retain",
    ),
    key(
        "addons.longhorn.replicas",
        1,
        lambda site: longhorn_class(site)["parameters"]["numberOfReplicas"],
        "2",
        "1",
    ),
    key(
        "addons.longhorn.default_class",
        True,
        lambda site: site.default_classes(),
        ["proxmox"],
        ["longhorn"],
    ),
    key(
        "addons.nvidia-device-plugin.values",
        {"priorityClassName": "system-cluster-critical"},
        lambda site: site.pod("daemonsets", "nvidia-device-plugin")["priorityClassName"],
        "system-node-critical",
        "system-cluster-critical",
    ),
    source("cilium", "cilium", "helm.cilium.io"),
    source("proxmox-ccm", "proxmox-cloud-controller-manager", "ghcr.io"),
    source("proxmox-csi", "proxmox-csi-plugin", "ghcr.io"),
    source("longhorn", "longhorn", "charts.longhorn.io"),
    source("nvidia-device-plugin", "nvidia-device-plugin", "nvidia.github.io"),
    pin("cilium", "1.20.0", "1.20.1"),
    pin("proxmox-ccm", "0.2.27", "0.2.28"),
    pin("proxmox-csi", "0.5.9", "0.5.10"),
    pin("nvidia-device-plugin", "0.20.0", "0.20.1"),
    # It is the release's only value, so the edit back leaves Helm none.
    key(
        "addons.releases.<web>.values",
        {"tolerations": [{"operator": "Exists"}]},
        lambda site: site.pod("deployments", "web").get("tolerations", []),
        [],
        [{"operator": "Exists"}],
    ),
    key(
        "addons.releases.<web>.source",
        OTHER_CHARTS,
        lambda site: site.chart_server("web"),
        "charts.example.net",
        "other-charts.example.net",
    ),
    key(
        "addons.releases.<web>.version",
        "2.0.0",
        lambda site: site.chart_version("web"),
        "1.0.0",
        "2.0.0",
    ),
    key("addons.releases.<web>.privileged", True, pod_security, None, "privileged", stays=True),
    key(
        "addons.manifests",
        [thing("ConfigMap", "mine", data={"a": "b"})],
        exists(CORE, "configmaps", "mine"),
        False,
        True,
    ),
    key(
        "addons.haproxy.address",
        "10.0.0.6",
        lambda site: [
            site.spec(CORE, "services", "haproxy")["externalName"],
            *site.in_bundle(BIRD, "router id (.*);"),
        ],
        ["10.0.0.5"] * 2,
        ["10.0.0.6"] * 2,
    ),
    key(
        "addons.haproxy.ingress_class",
        "edge",
        lambda site: [
            *site.objects(NETWORKING, "ingressclasses"),
            *site.in_bundle(UNIT, r"--ingress.class=(\S+)"),
        ],
        ["haproxy"] * 2,
        ["edge"] * 2,
    ),
    key(
        "addons.haproxy.namespaces",
        ["default"],
        haproxy_reach,
        ([True, False], []),
        ([False, True], ["default", "haproxy"]),
    ),
    key(
        "addons.haproxy.config",
        {"maxconn": "500"},
        lambda site: site.config_map("haproxy").get("maxconn"),
        None,
        "500",
    ),
    key(
        "addons.haproxy.arguments",
        ["--prometheus"],
        lambda site: site.in_bundle(UNIT, "--prometheus"),
        [],
        ["--prometheus"],
    ),
    key(
        "addons.haproxy.version",
        "3.2.99",
        lambda site: site.in_bundle("install.sh", r"\nversion=3\.2\.99\n") != [],
        False,
        True,
    ),
    key(
        "addons.haproxy.bgp.asn",
        64514,
        lambda site: site.in_bundle(BIRD, r"local \S+ as (\d+)"),
        ["64513"],
        ["64514"],
    ),
    Row(
        "addons.haproxy.bgp.peers",
        {"addons/haproxy/bgp/peers/spare": SPARE},
        lambda site: site.in_bundle(BIRD, 'description "(.*)"'),
        ["router"],
        ["router", "spare"],
    ),
    Row(
        "addons.haproxy.bgp.peers.<name>.address addons.haproxy.bgp.peers.<name>.asn",
        {"addons/haproxy/bgp/peers/router": {"address": "10.0.0.2", "asn": 64521}},
        lambda site: site.in_bundle(BIRD, r'"router";\s+neighbor (.*);'),
        ["10.0.0.1 as 64520"],
        ["10.0.0.2 as 64521"],
    ),
]

SWITCHES = [
    key(
        "network.endpoint",
        "10.0.0.11",
        lambda site: site.active(WORKER)["cluster"]["controlPlane"]["endpoint"],
        "https://10.0.0.10:6443",
        "https://10.0.0.11:6443",
    ),
    key(
        "controlplane.schedulable",
        GONE,
        lambda site: site.taints(CP),
        set(),
        {"node-role.kubernetes.io/control-plane"},
    ),
    # Each of these two is the only edit to its VM, so no other carries its update along.
    pool(
        "cpu_units",
        50,
        lambda site: site.option(CP, "cpuunits") or "100",
        "100",
        "50",
        at="controlplane",
    ),
    pool(
        "start_order",
        4,
        lambda site: site.properties(WORKER, "startup").get("order"),
        None,
        "4",
    ),
    key(
        "addons.cilium.bgp",
        GONE,
        lambda site: (
            site.config_map("cilium-config").get("enable-bgp-control-plane") == "true",
            len(site.objects(CILIUM, "ciliumbgpclusterconfigs")),
        ),
        (True, 1),
        (False, 0),
    ),
    key(
        "addons.cilium.pool",
        "10.0.0.200-10.0.0.209",
        cilium_pools,
        [],
        [{"start": "10.0.0.200", "stop": "10.0.0.209"}],
    ),
    switched_off("proxmox-ccm", "daemonsets", CCM),
    switched_off("proxmox-csi", "deployments", CSI),
    switched_off("longhorn", "daemonsets", "longhorn-manager"),
    switched_off("nvidia-device-plugin", "daemonsets", "nvidia-device-plugin"),
    switched_off("haproxy", "ingressclasses", "haproxy", NETWORKING),
    switched_off("releases.<web>", "deployments", "web"),
]

# A staged config holds up all other edits of a machine config, so none that applies is among these.
RESTARTS = [
    key(
        "network.gateway",
        "10.0.0.254",
        lambda site: site.routes(CP)[""],
        "10.0.0.1",
        "10.0.0.254",
        waits=True,
    ),
    key("network.mtu", 1400, link_mtu(CP, "net0"), 1500, 1400, waits=True),
    key("proxmox.network.storage.mtu", 1300, link_mtu(CP, "net1"), 1500, 1300, waits=True),
    key(
        "talos.mirrors.<private>.login",
        "registryLogin",
        lambda site: site.active(WORKER, "RegistryAuthConfig").get("username"),
        None,
        "sandbox",
        waits=True,
    ),
    key(
        "talos.trusted_roots",
        ["examples/site-ca.pem"],
        lambda site: "CERTIFICATE" in str(site.active(WORKER, "TrustedRootsConfig")),
        False,
        True,
        waits=True,
    ),
    pool(
        "patches",
        [{"machine": {"udev": {"rules": ['KERNEL=="a"']}}}],
        lambda site: site.active(WORKER)["machine"].get("udev"),
        None,
        {"rules": ['KERNEL=="a"']},
        waits=True,
    ),
    Row(
        "<node>.ip",
        {f"{POOL}/nodes/{WORKER}/ip": "10.0.0.31"},
        lambda site: site.address(WORKER),
        "10.0.0.21",
        "10.0.0.31",
        waits=True,
    ),
    pool(
        "cores",
        3,
        lambda site: site.node(WORKER)["status"]["capacity"]["cpu"],
        "2",
        "3",
        waits=True,
    ),
    pool("memory", "6GiB", option(WORKER, "memory"), "4096", "6144", waits=True),
    pool("memory_floor", "2GiB", option(CP, "balloon"), "0", "2048", at="controlplane", waits=True),
    pool("rng", True, lambda site: bool(site.option(WORKER, "rng0")), False, True, waits=True),
    pool(
        "scsi_controller",
        "virtio-scsi-pci",
        option(WORKER, "scsihw"),
        "virtio-scsi-single",
        "virtio-scsi-pci",
        waits=True,
    ),
    pool(
        "vm",
        {"vga": {"type": "qxl"}},
        lambda site: "qxl" in (site.option(WORKER, "vga") or ""),
        False,
        True,
        waits=True,
    ),
    pool(
        "pci",
        ["nic"],
        lambda site: site.properties(CP, "hostpci0").get("mapping"),
        None,
        "nic",
        at="controlplane",
        waits=True,
    ),
    Row(
        "<pool>.pci[].mapping <pool>.pci[].pcie <pool>.pci[].rombar <pool>.pci[].mdev",
        {f"{POOL}/pci": [{"mapping": "other-gpu", "pcie": False, "rombar": False, "mdev": "a-1"}]},
        device,
        ("gpu", "1", "1", None),
        ("other-gpu", "0", "0", "a-1"),
        waits=True,
    ),
    key(
        "addons.proxmox-csi.storage_classes.<fast>.default",
        True,
        lambda site: site.default_classes(),
        ["proxmox"],
        ["fast"],
    ),
    # A run that also moved the VIP would leave the uninstall to the next one.
    Row(
        "addons.releases",
        {"addons/releases/extra": WEB},
        exists(APPS, "deployments", "extra"),
        False,
        True,
    ),
    key(
        "addons.releases.<web>.chart",
        "shop",
        lambda site: sorted(site.objects(APPS, "namespaces/web/deployments")),
        ["web"],
        ["web-shop"],
    ),
    key("addons.haproxy.bgp", GONE, lambda site: BIRD in site.bundle(), True, False),
    key("addons.haproxy.default_class", True, is_default_ingress_class, "false", "true"),
]

GROWTH = [
    pool(
        "disk",
        "40GiB",
        lambda site: site.properties(WORKER, "scsi0")["size"],
        "32G",
        "40G",
        refusal="from 40",
    ),
    Row(
        "<pool>.data_disks.<name>.size",
        {f"{POOL}/data_disks/old/size": "15GiB"},
        lambda site: site.properties(WORKER, "virtio0")["size"],
        "10G",
        "15G",
        refusal="from 15",
    ),
    pool(
        "data_disks",
        {"new": {"size": "5GiB"}},
        lambda site: site.talos(CP, "volumestatuses").get("u-new", {}).get("phase"),
        None,
        "ready",
        at="controlplane",
        refusal="`new`",
    ),
    Row(
        "<pool>.nodes",
        {f"{POOL}/nodes/worker-2": {"host": "pve1", "ip": "10.0.0.22"}},
        joined("worker-2"),
        False,
        True,
        refusal="just remove worker-2",
    ),
    pool(
        "count",
        1,
        joined("prod-counted-01"),
        False,
        True,
        at="workers/counted",
        refusal="just remove prod-counted-01",
    ),
    Row(
        "workers",
        {"workers/new": {"image": "longhorn", "count": 1}},
        joined("prod-new-01"),
        False,
        True,
        refusal="just remove prod-new-01",
    ),
    pin("longhorn", "1.12.1", "1.12.2", refusal="Longhorn has no way back"),
]

ROUNDS = [
    Round("settings", BRIDGED, SETTINGS),
    Round("switches", BRIDGED, SWITCHES),
    Round("restarts", BRIDGED, RESTARTS),
    Round("growth", BRIDGED, GROWTH),
]
