"""What a BGP router must be told about the cluster."""

from cluster.plan.model import ClusterPlan
from cluster.render.addons import haproxy
from cluster.spec.addons.pools import free_addresses

_LONGEST_POD_PREFIX = {"cilium": 24, "calico": 32}


def router_instructions(plan: ClusterPlan) -> list[str]:
    """Return the lines for `check` to print. There are none without BGP or an ingress host."""
    return [*_about_nodes(plan), *haproxy.router_instructions(plan)]


def _about_nodes(plan: ClusterPlan) -> list[str]:
    config, lines = plan.spec.config, list[str]()
    cni = config.addons.cnis.get(config.cni)
    if not (cni and cni.bgp):
        return lines
    pods = f"{plan.record.pod_cidr} up to /{_LONGEST_POD_PREFIX[config.cni]}"
    pools = [each for span in free_addresses(plan.spec, cni) for each in span.networks()]
    for name, peer in sorted(cni.bgp.peers.items()):
        lines.append(f"Tell the router {name} at {peer.address}, AS {peer.asn}:")
        lines += (
            f"  peer with {node.record.address.ip} ({node.name}), AS {cni.bgp.asn}"
            for node in plan.nodes
        )
        if peer.address not in config.network.cidr:
            lines.append(f"  allow multihop, since it is not in {config.network.cidr}")
        lines.append(f"  accept {pods} (pods)")
        lines += (f"  accept {pool} up to /32 (load balancers)" for pool in pools)
        if config.cni == "calico" and not config.addons.calico.mesh:
            lines.append("  forward between the nodes' pod ranges, since the mesh is off")
            lines.append("  do all this before `just up`, which waits for these sessions")
        if config.cni == "calico" and not config.addons.calico.nat:
            lines.append(f"  let {plan.record.pod_cidr} out, since pods keep their own addresses")
    return lines
