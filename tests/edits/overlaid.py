"""The edits that are tried on one node with a managed SDN, an external NIC and Calico."""

from tests.addons import BGP, EXTERNAL
from tests.edits.rows import (
    OTHER_CHARTS,
    Cluster,
    Round,
    Row,
    key,
    link_mtu,
    pin,
    source,
    switched_off,
)
from tests.support import GONE

CP = "cp-1"
SDN, LINK = "proxmox.network.cluster.sdn", "proxmox.network.external"
CALICO, METALLB = "/apis/crd.projectcalico.org/v1", "/apis/metallb.io/v1beta1"
SITE = "registry.lab.internal"

OVERLAID = Cluster(
    config={
        "cni": "calico",
        "proxmox/network/cluster": {"sdn": {"nodes": ["pve1", "pve2"], "mtu": 1450}},
        **EXTERNAL,
        "proxmox/network/external/kubeapi_vip": "203.0.113.10",
        "network/dns": ["10.9.0.1"],
        "talos": {
            "factory": "https://factory.lab.internal",
            "ntp": ["10.9.0.1"],
            "mirrors": {"*": f"https://{SITE}"},
        },
        "controlplane/nodes": {CP: {"host": "pve1", "vmid": 101, "ip": "10.0.0.11"}},
        "workers": GONE,
        "addons": {
            "mirror": f"oci://{SITE}/charts",
            "calico": {"bgp": BGP},
            "metallb": {"enabled": True},
            "proxmox-csi": {"enabled": False},
        },
    },
    room={
        "proxmox/network/cluster/sdn/nodes": ["pve1", "pve2", "pve3"],
        "addons/calico/source": OTHER_CHARTS,
        "addons/metallb/source": "https://charts.lab.internal",
    },
)


def zone(setting):
    return lambda site: sorted(site.zone()[setting].split(","))


def anchor_block(site):
    addresses = (each["address"] for each in site.talos(CP, "addresses").values())
    return [int(each.split(".")[2]) // 16 * 16 for each in addresses if each.startswith("169.254.")]


def calico_bgp(site):
    return site.spec(CALICO, "bgpconfigurations", "default")


def calico_peer(site):
    return site.spec(CALICO, "bgppeers", "router")


def calico_network(site):
    return site.spec("/apis/operator.tigera.io/v1", "installations", "default")["calicoNetwork"]


def calico_pools(site):
    pools = (each["spec"] for each in site.objects(CALICO, "ippools").values())
    handed_out = [each["cidr"] for each in pools if each.get("allowedUses") == ["LoadBalancer"]]
    return handed_out, calico_bgp(site).get("serviceLoadBalancerIPs")


def felix(site):
    return site.spec(CALICO, "felixconfigurations", "default")


def metallb_pool(name):
    def read(site):
        found = site.objects(METALLB, "ipaddresspools").get(name)
        return found and found["spec"]["addresses"]

    return read


def ways_out(site):
    return {
        "discovery": site.active(CP)["cluster"]["discovery"]["enabled"],
        "registries": not site.active(CP, "RegistryMirrorConfig").get("skipFallback"),
        "usage reports": felix(site).get("usageReportingEnabled", True),
    }


WAYS_OUT = ("discovery", "registries", "usage reports")

SETTINGS = [
    key(
        f"{SDN}.nodes",
        ["pve1", "pve2", "pve3"],
        zone("nodes"),
        ["pve1", "pve2"],
        ["pve1", "pve2", "pve3"],
    ),
    key(f"{SDN}.primary_exit_node", "pve2", zone("exitnodes-primary"), ["pve1"], ["pve2"]),
    key(
        f"{LINK}.cidr",
        "203.0.112.0/23",
        lambda site: sorted(filter(None, site.routes(CP, "100"))),
        ["203.0.113.0/24"],
        ["203.0.112.0/23"],
    ),
    key(
        f"{LINK}.gateway",
        "203.0.113.2",
        lambda site: site.routes(CP, "100")[""],
        "203.0.113.1",
        "203.0.113.2",
    ),
    key(f"{LINK}.anchor_cidr", "169.254.64.0/20", anchor_block, [32], [64]),
    key(
        f"{LINK}.kubeapi_vip",
        "203.0.113.9",
        lambda site: site.api_answers_at("203.0.113.9", "203.0.113.10"),
        ["203.0.113.10"],
        ["203.0.113.9"],
    ),
    key(
        f"{LINK}.ingress_pool",
        "203.0.113.20-203.0.113.39",
        metallb_pool("external"),
        ["203.0.113.20-203.0.113.29"],
        ["203.0.113.20-203.0.113.39"],
    ),
    key(
        "addons.mirror",
        "https://charts.lab.internal",
        lambda site: site.chart_server("proxmox-cloud-controller-manager"),
        SITE,
        "charts.lab.internal",
    ),
    key(
        "addons.calico.values",
        {"defaultFelixConfiguration": {"logSeverityScreen": "Warning"}},
        lambda site: felix(site).get("logSeverityScreen"),
        None,
        "Warning",
    ),
    key(
        "addons.calico.mesh",
        False,
        lambda site: calico_bgp(site)["nodeToNodeMeshEnabled"],
        True,
        False,
    ),
    key(
        "addons.calico.nat",
        False,
        lambda site: calico_network(site)["ipPools"][0]["natOutgoing"],
        "Enabled",
        "Disabled",
    ),
    key("addons.calico.bgp.asn", 64600, lambda site: calico_bgp(site)["asNumber"], 64512, 64600),
    Row(
        "addons.calico.bgp.peers",
        {"addons/calico/bgp/peers/spare": {"address": "10.0.0.3", "asn": 64530}},
        lambda site: sorted(site.objects(CALICO, "bgppeers")),
        ["router"],
        ["router", "spare"],
    ),
    key(
        "addons.calico.bgp.peers.<router>.address",
        "10.0.0.2",
        lambda site: calico_peer(site)["peerIP"],
        "10.0.0.1",
        "10.0.0.2",
    ),
    key(
        "addons.calico.bgp.peers.<router>.asn",
        64521,
        lambda site: calico_peer(site)["asNumber"],
        64520,
        64521,
    ),
    key(
        "addons.metallb.values",
        {"loadBalancerClass": "ours"},
        lambda site: "--lb-class=ours" in str(site.pod("deployments", "metallb-controller")),
        False,
        True,
    ),
    key(
        "addons.metallb.pool",
        "10.0.0.200-10.0.0.209",
        metallb_pool("cluster"),
        None,
        ["10.0.0.200-10.0.0.209"],
    ),
    source("calico", "tigera-operator", SITE),
    source("metallb", "metallb", SITE),
    pin("calico", "v3.32.1", "v3.32.2"),
    pin("metallb", "0.16.1", "0.16.2"),
]

SWITCHES = [
    key(
        "air_gapped", True, ways_out, dict.fromkeys(WAYS_OUT, True), dict.fromkeys(WAYS_OUT, False)
    ),
    key(f"{SDN}.exit_nodes", ["pve2"], zone("exitnodes"), ["pve1", "pve2"], ["pve2"]),
    key(f"{SDN}.mtu", 1400, link_mtu(CP, "net0"), 1450, 1400, waits=True),
    key(
        "addons.calico.pool",
        "10.50.0.0/24",
        calico_pools,
        ([], None),
        (["10.50.0.0/24"], [{"cidr": "10.50.0.0/24"}]),
    ),
    switched_off("metallb", "deployments", "metallb-controller"),
]

ROUNDS = [
    Round("overlay settings", OVERLAID, SETTINGS),
    Round("overlay switches", OVERLAID, SWITCHES),
]
