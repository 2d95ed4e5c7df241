"""Edits that move an address. Each must reach the nodes by a way that it does not cut."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv4Interface

from cluster.plan.model import NodePlan, api_url
from cluster.plan.observed import LiveNode, Observed
from cluster.plan.records import NodeRecord
from cluster.spec.load import Spec
from cluster.spec.problems import Problem


def readdressed(record: NodeRecord, wanted: IPv4Interface, live: LiveNode) -> NodeRecord:
    """Return the record with its new address, and every address at which the node may turn up."""
    seen = live.address or record.known_addresses[0]
    # A config that was staged earlier stays on the node if this run stops short of it.
    earlier = (each for each in record.known_addresses if each != str(wanted.ip))
    may_return_at = () if live.is_settled else earlier
    others = tuple(map(IPv4Address, dict.fromkeys((seen, *may_return_at))))
    former = None if others == (wanted.ip,) else others
    return record.model_copy(update={"address": wanted, "former_addresses": former})


def addresses_to_take(spec: Spec, observed: Observed) -> list[str]:
    """List the addresses that this run starts to use, at which nothing should answer yet."""
    config, stack = spec.config, observed.stack
    ours = {each for node in observed.built.values() for each in node.record.known_addresses}
    wanted = [str(member.settings.ip) for member in spec.members]
    vip = config.proxmox.network.kubeapi_vip
    is_moving = not config.network.endpoint and stack.endpoint not in (None, api_url(str(vip)))
    if vip and (is_moving or not observed.built):
        wanted.append(str(vip))
    return [address for address in wanted if address not in ours]


def check_addresses(spec: Spec, nodes: Sequence[NodePlan], observed: Observed) -> Iterator[Problem]:
    source = spec.config_source
    holders = {
        address: name
        for name, known in observed.built.items()
        for address in _in_use(known.record, observed.nodes.get(name))
    }
    links = spec.config.proxmox.network
    wishes = [(str(node.member.settings.ip), node.name, node.member.where("ip")) for node in nodes]
    for address, user, path in [*wishes, (str(links.kubeapi_vip), "the VIP", links.vip_path)]:
        if holders.get(address, user) != user:
            yield source.problem(
                path,
                f"{address}, for {user}, still belongs to {holders[address]}.",
                f"Free it first, with `just up` and `just restart {holders[address]}`. "
                f"Or give {user} another address.",
            )
        elif address in observed.taken_addresses:
            yield source.problem(
                path,
                f"something already answers at {address}, the address for {user}.",
                "Pick a free one: a Talos node that waits there would be sent our secrets.",
                warning=True,
            )
    for node in nodes:
        moves = node.built and node.ip != str(node.member.settings.ip)
        if moves and observed.stack.endpoint == api_url(node.ip):
            yield source.problem(
                node.member.where("ip"),
                f"{node.name} cannot move from {node.ip} to {node.member.settings.ip}, "
                "because that address is the cluster's endpoint.",
                "Set `kubeapi_vip` and run `just up` first; then change the address.",
            )


def _in_use(record: NodeRecord, live: LiveNode | None) -> tuple[str, ...]:
    settled = live and live.address and live.is_settled
    return (live.address,) if live and settled else record.known_addresses


def check_endpoint(
    spec: Spec, endpoint: str, nodes: Sequence[NodePlan], observed: Observed
) -> Iterator[Problem]:
    """Refuse to move the endpoint while a node would not follow at once.

    That node would look for the API where it no longer is."""
    old = observed.stack.endpoint
    if old in (None, endpoint):
        return
    staged = {name for name, live in observed.nodes.items() if not live.is_settled}
    behind = [n.name for n in nodes if n.hold_settings or n.is_moving or n.name in staged]
    if behind:
        named = spec.config.network.endpoint
        yield spec.config_source.problem(
            ("network", "endpoint") if named else spec.config.proxmox.network.vip_path,
            f"the endpoint cannot move from {old} to {endpoint} now, "
            f"because {', '.join(behind)} would not follow at once.",
            "Move it in a run of its own, once `just talos-health` shows nothing down or pending.",
        )
