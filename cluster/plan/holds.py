"""What must wait because a node is away, so that it blocks nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass

from cluster.plan.observed import Bootstrap, Observed
from cluster.spec.members import Role
from cluster.spec.problems import Problem


@dataclass(frozen=True)
class Holds:
    vms: dict[str, str]
    """Why each of these VMs takes no edit."""
    silent: frozenset[str]
    """Installed nodes that do not answer."""
    silent_control_planes: frozenset[str]

    def warnings(self) -> Iterator[Problem]:
        for name in sorted(self.silent | self.vms.keys()):
            facts = [self.vms[name]] if name in self.vms else []
            if name in self.silent:
                facts.append("Talos does not answer")
            who = "it and the other control planes" if name in self.silent_control_planes else "it"
            yield Problem(
                f"{'; '.join(facts)}.",
                f"Edits to {who} wait for a later `pulumi up`; all else applies.",
                key=name,
                warning=True,
            )


def find_holds(observed: Observed) -> Holds:
    built = observed.built
    vms = {}
    for name, node in built.items():
        guest = observed.own_vm(name)
        if guest is None or node.vm_host is None:
            continue
        # The plugin starts a stopped VM on any edit, and looks for a moved one in vain.
        if guest.status != "running":
            state = "stopped" if guest.status == "stopped" else f"out of reach on {guest.host}"
            vms[name] = f"the VM is {state}"
        elif guest.host != node.vm_host:
            vms[name] = f"the VM has moved to {guest.host}, which `pulumi refresh` records"
    silent = frozenset(
        name for name, node in built.items() if node.installed and name not in observed.nodes
    )
    control_planes = (name for name in silent if built[name].record.role is Role.CONTROL_PLANE)
    return Holds(vms, silent, frozenset(control_planes))


def may_bootstrap(observed: Observed) -> bool:
    """Whether to declare the Bootstrap resource, whose creation starts a new etcd cluster."""
    if observed.stack.bootstrap is Bootstrap.RECORDED:
        return True
    has_had_etcd = observed.stack.bootstrap is Bootstrap.UNRECORDED or any(
        node.runs_etcd for node in observed.nodes.values()
    )
    return not has_had_etcd


def check_bootstrap(observed: Observed, holds: Holds) -> Iterator[Problem]:
    if observed.stack.bootstrap is Bootstrap.UNCERTAIN and may_bootstrap(observed):
        for name in sorted(holds.silent_control_planes):
            yield Problem(
                "does not answer, and an interrupted run may have started etcd on it.",
                "Bring it back and run again: a second bootstrap would split the cluster.",
                key=name,
            )
