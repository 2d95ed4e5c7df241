"""From a spec and an observation to the plan."""

from ipaddress import IPv4Interface

from cluster.plan import edits
from cluster.plan.downloads import Downloads
from cluster.plan.fit import check_fit
from cluster.plan.holds import check_bootstrap, find_holds, may_bootstrap
from cluster.plan.images import Schematic
from cluster.plan.model import ClusterPlan, NodePlan, api_url
from cluster.plan.observed import Observed
from cluster.plan.placement import csi_owner, place, stacked_control_planes, wanted_vmid
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.plan.software import check_pins, running_software
from cluster.spec.load import Spec
from cluster.spec.members import Member, Role
from cluster.spec.problems import Problem, refuse_errors
from cluster.spec.versions import NEWEST_CONTRACT, Version


def make_plan(spec: Spec, observed: Observed, fresh_id: str) -> ClusterPlan:
    """Plan, or raise Refused. `fresh_id` becomes the cluster's id if the stack has none."""
    stack, built = observed.stack, observed.built
    members = sorted(spec.members, key=lambda member: (member.role, member.name))
    endpoint = _endpoint(spec, members[0])
    record = _cluster_record(spec, endpoint, stack.record.id if stack.record else fresh_id)
    problems = list[Problem]()
    if built and stack.record:
        problems += edits.check_cluster(spec, stack.record, record)
        # Names and MACs follow from the cluster's name; one refusal says it all.
        if stack.record.name != record.name:
            refuse_errors(problems)
        record = stack.record

    hosts = place(spec, observed)
    running = running_software(spec, observed)
    holds = find_holds(observed)
    images = Downloads(record.name, observed)
    nodes = []
    for member in members:
        known = built.get(member.name)
        wanted = _node_record(spec, member, hosts[member.name], running.talos)
        if known:
            problems += edits.check_node(spec, member, known, wanted)
            # The record's host is the one last asked for, so a migration is no edit.
            kept = known.record.model_copy(update={"host": wanted.host})
            asked_for = member.settings.host == wanted.host or known.vm_host is None
            node_record = kept if asked_for else known.record
        else:
            node_record = images.assign(wanted)
        images.keep(node_record, needed=not known or known.vm_host is None)
        talos, schematic_id = running.systems.get(
            member.name, (running.talos, Schematic(node_record.image_extensions).id)
        )
        nodes.append(
            NodePlan(
                member=member,
                record=node_record,
                built=known is not None,
                talos=talos,
                schematic_id=schematic_id,
                patches=spec.patches_for(member),
                hold_vm=member.name in holds.vms,
                hold_settings=running.kubernetes_is_mixed
                or member.name in holds.silent
                or (member.role is Role.CONTROL_PLANE and bool(holds.silent_control_planes)),
            )
        )

    problems += edits.check_presence(spec, observed)
    problems += check_fit(spec, record, tuple(nodes), observed)
    problems += check_bootstrap(observed, holds)
    problems += check_pins(spec, running)
    problems += stacked_control_planes(spec, hosts)
    problems += holds.warnings()
    refuse_errors(problems)
    return ClusterPlan(
        spec=spec,
        record=record,
        endpoint=endpoint,
        kubernetes=min(running.kubernetes),
        nodes=tuple(nodes),
        images=tuple(images.declared),
        founder=next(
            (n for n in nodes if n.is_control_plane and n.name == stack.founder), nodes[0]
        ),
        bootstrap=may_bootstrap(observed),
        has_worked=stack.api_answered,
        warnings=tuple(problem for problem in (*spec.problems, *problems) if problem.warning),
    )


def _endpoint(spec: Spec, first_control_plane: Member) -> str:
    config = spec.config
    vip = config.proxmox.network.cluster.kubeapi_vip
    return api_url(str(config.network.endpoint or vip or first_control_plane.settings.ip))


def _cluster_record(spec: Spec, endpoint: str, cluster_id: str) -> ClusterRecord:
    config = spec.config
    major, minor = min(spec.versions.talos.series, NEWEST_CONTRACT)
    return ClusterRecord(
        id=cluster_id,
        name=config.name,
        contract=f"v{major}.{minor}",
        issuer=endpoint,
        region=config.proxmox.region or config.name,
        pod_cidr=config.network.pod_cidr,
        service_cidr=config.network.service_cidr,
        csi_owner=csi_owner(config.name),
    )


def _node_record(spec: Spec, member: Member, host: str, talos: Version) -> NodeRecord:
    config = spec.config
    link = config.proxmox.network.cluster
    return NodeRecord(
        name=member.name,
        role=member.role,
        host=host,
        vmid=wanted_vmid(config, member),
        mac=member.mac,
        address=IPv4Interface((member.settings.ip, config.network.cidr.prefixlen)),
        bridge=link.bridge or link.vnet or "",
        vlan=link.vlan,
        storage=member.storage,
        cidata_storage=member.cidata_storage,
        image_talos=str(talos),
        image_extensions=spec.extensions_for(member),
        image_storage=config.proxmox.iso_storage,
        image_host=host,
    )
