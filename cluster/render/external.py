"""The external NIC. The default route is private, so replies need their own way back out.

The API's replies come from the VIP, and a source rule finds them. A Service's replies still have
the pod's address when they are routed, so only a mark on their connection can tell.
"""

from collections.abc import Iterator
from string import Template

from cluster.plan.model import ClusterPlan, NodePlan
from cluster.render.documents import Document, document, link_alias
from cluster.spec.members import external_mac

EXTERNAL = "external"
INTERFACE_NAMES = ("eth1", "ens19", "enp6s19")
"""What the kernel calls a VM's second NIC, by platform and machine type."""

_TABLE = "100"
_VIP_RULE, _MARK_RULE = "1000", "1001"
_MARK = 0x2000
_POD = "external-return-path"

# It can count on nothing but sh, sleep and nft, which is about all that the image has.
_SCRIPT = Template("""\
set -eu
link=
for path in /sys/class/net/*; do
  if [ -r "$$path/address" ] && read -r mac <"$$path/address" && [ "$$mac" = "$mac" ]; then
    link=$${path##*/}
  fi
done
[ -n "$$link" ] || { echo "no link has the address $mac" >&2; exit 1; }

trap 'nft delete table ip $table 2>/dev/null || true' EXIT
trap 'exit 0' TERM INT
echo "
add table ip $table
delete table ip $table
table ip $table {
  chain arriving {
    type filter hook prerouting priority -160; policy accept;
    iifname \\"$$link\\" ip daddr $cidr ct direction original ct mark set ct mark | $mark
    $mark_replies
  }
  chain from_the_host {
    type route hook output priority -160; policy accept;
    $mark_replies
  }
}" | nft -f -
echo "marking the connections that arrive on $$link"

while nft list table ip $table >/dev/null; do
  sleep 30 &
  wait $$!
done
exit 1
""")


def external_documents(plan: ClusterPlan, node: NodePlan) -> Iterator[Document]:
    external = plan.spec.config.proxmox.network.external
    if external is None:
        return
    vip = external.kubeapi_vip if node.is_control_plane else None
    yield link_alias(EXTERNAL, external_mac(plan.record.name, node.name))
    anchor = external.anchor(plan.record.name, node.name)
    link = document("LinkConfig", name=EXTERNAL, up=True, addresses=[{"address": f"{anchor}/32"}])
    if vip or external.ingress_pool:
        link["routes"] = [
            {"destination": str(external.cidr), "table": _TABLE},
            {"gateway": str(external.gateway), "table": _TABLE},
        ]
    yield link
    if vip:
        yield document("Layer2VIPConfig", name=str(vip), link=EXTERNAL)
        yield document("RoutingRuleConfig", name=_VIP_RULE, src=f"{vip}/32", table=_TABLE)
    if external.ingress_pool:
        yield document(
            "RoutingRuleConfig", name=_MARK_RULE, fwMark=_MARK, fwMask=_MARK, table=_TABLE
        )


def static_pods(plan: ClusterPlan, node: NodePlan) -> list[Document]:
    external = plan.spec.config.proxmox.network.external
    if not (external and external.ingress_pool):
        return []
    mark = hex(_MARK)
    script = _SCRIPT.substitute(
        mac=external_mac(plan.record.name, node.name).lower(),
        table=_POD.replace("-", "_"),
        cidr=external.cidr,
        mark=mark,
        mark_replies=f"ct direction reply ct mark & {mark} != 0 meta mark set meta mark | {mark}",
    )
    container = {
        "name": "marks",
        # Every node has this image already, and it has nft.
        "image": f"registry.k8s.io/kube-proxy:{plan.kubernetes}",
        "command": ["/bin/sh", "-c", script],
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}},
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
        },
    }
    spec = {
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    }
    metadata = {"name": _POD, "namespace": "kube-system"}
    return [{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}]
