"""The one engine that takes nodes through a roll."""

import contextlib
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cluster.clients.kubernetes_objects import NODES, is_cordoned, readiness
from cluster.operations.actions import gates, power
from cluster.operations.actions.drain import (
    cordon,
    cordoned_by,
    drain,
    release_longhorn_volumes,
    uncordon,
)
from cluster.operations.actions.snapshots import snapshot_before
from cluster.operations.etcd import look_at_etcd
from cluster.operations.live import Interrupted, LiveCluster
from cluster.operations.lock import Lock, LockLost
from cluster.operations.roll_checks import in_order, quorum_objection
from cluster.operations.roll_steps import Declined, Effect, Roll, Step
from cluster.plan.model import api_url
from cluster.spec.problems import Failed

_UNTOUCHED, _DONE = "not touched", "done"


class Stopped(Failed):
    """A roll ended early."""

    def __init__(self, cause: str, states: dict[str, str]) -> None:
        super().__init__(cause)
        self.states = states
        """What became of each node that had a step."""


@dataclass
class Roller:
    cluster: LiveCluster
    roll: Roll
    parallel: int = 1
    heed_longhorn: bool = True
    _states: dict[str, str] = field(default_factory=dict, init=False)
    _cordoned: set[str] = field(default_factory=set, init=False)
    """By this run, and not acted on yet."""

    def run(self) -> None:
        """Raises Refused if the lock is taken, and Stopped for all that goes wrong later."""
        self._states = {step.node.name: _UNTOUCHED for step in self.roll.steps}
        self._lock = Lock(self.cluster.kubernetes, self.roll.recipe)
        with self._lock.held():
            try:
                self._go()
            except (KeyboardInterrupt, Interrupted):
                raise self._stopped("Interrupted.") from None
            except (Failed, LockLost, OSError) as failure:
                raise self._stopped(str(failure)) from None

    def _go(self) -> None:
        cluster, roll = self.cluster, self.roll
        roll.beforehand()
        self._take_together([step for step in roll.steps if not step.disrupts])
        left = [step for step in roll.steps if step.disrupts]
        if left or roll.finale:
            snapshot_before(cluster, look_at_etcd(cluster), roll.recipe)
        serving = self._in_service()
        left.sort(key=lambda step: step.node.name in serving)
        if stopping := [step for step in left if step.effect is Effect.STOPS]:
            self._spare_volumes(stopping)
        # All at once, or pods would move to a node that is about to stop, and then move again.
        for step in stopping:
            self._cordon(step)
        if len(stopping) > 1:
            release_longhorn_volumes(cluster, [step.node.name for step in stopping])
        while left:
            batch = self._next_batch(left)
            if not stopping:
                self._spare_volumes(batch)
            self._take_together(batch)
            left = [step for step in left if step not in batch]
        if roll.steps and not stopping and self.heed_longhorn:
            gates.await_volumes(cluster)
        if roll.finale:
            self._renew_lock()
            roll.finale.act()
        roll.afterwards()

    def _next_batch(self, left: list[Step]) -> list[Step]:
        if any(step.node.is_control_plane for step in left):
            left = in_order(left, look_at_etcd(self.cluster))
        workers = itertools.takewhile(lambda step: not step.node.is_control_plane, left)
        return list(workers)[: self.parallel] or left[:1]

    def _take_together(self, steps: Sequence[Step]) -> None:
        if len(steps) == 1:
            self._take(steps[0])
        elif steps:
            with ThreadPoolExecutor(len(steps)) as pool:
                try:
                    # When one fails, the others finish: halfway is the worst place to stop.
                    futures = [pool.submit(self._take, step) for step in steps]
                    errors = [error for future in futures if (error := future.exception())]
                except KeyboardInterrupt:
                    self.cluster.stop.set()
                    raise
            if len(errors) > 1 and all(isinstance(error, Failed) for error in errors):
                raise Failed("\n".join(map(str, errors)))
            if errors:
                raise errors[0]

    def _take(self, step: Step) -> None:
        cluster, name = self.cluster, step.node.name
        daemons = self._empty(step) if step.disrupts else set()
        cluster.check_stop()
        ours = self._cordoned & {name}
        self._cordoned -= ours
        self._reach(step, step.summary, "cordoned; it may be down or still rebooting")
        try:
            step.act()
        except Declined:
            self._cordoned |= ours
            raise
        if step.effect is Effect.STOPS:
            self._reach(step, "drained and stopped", "drained and stopped")
            return
        self._reach(step, "waiting for it to stay healthy", "cordoned, and not seen healthy")
        gates.await_health(cluster, step.node, daemons)
        self._states[name] = "healthy, but still cordoned"
        step.read_back()
        uncordon(cluster, name)
        self._reach(step, _DONE, _DONE)

    def _empty(self, step: Step) -> set[str]:
        """Drain it. Return the DaemonSets that must run on it again afterwards."""
        cluster, node = self.cluster, step.node
        self._guard(step)
        daemons: set[str] = set()
        cluster.wait(
            f"the pods of {node.name} to be listed",
            lambda: daemons.update(gates.ready_daemons(cluster.kubernetes, node.name)),
            cluster.timeouts.health,
        )
        self._cordon(step)
        self._reach(step, "draining", "cordoned and partly drained")
        drain(cluster, node.name)
        # A drain can take minutes, in which much can happen.
        self._guard(step)
        if node.is_control_plane:
            for address in node.addresses:
                cluster.kubernetes.avoid(api_url(address))
        return daemons

    def _guard(self, step: Step) -> None:
        if step.node.is_control_plane:
            objection = quorum_objection(look_at_etcd(self.cluster), self.roll, step)
            if objection:
                raise Failed(str(objection))
        if step.stops_vm and (obstacle := next(power.obstacles(self.cluster, [step.node]), None)):
            raise Failed(str(obstacle))
        self._renew_lock()

    def _cordon(self, step: Step) -> None:
        name = step.node.name
        if not is_cordoned(self.cluster.kubernetes.find(f"{NODES}/{name}")):
            self._cordoned.add(name)
            self._states[name] = "cordoned"
        cordon(self.cluster, name, self.roll.recipe)

    def _stopped(self, cause: str) -> Stopped:
        """Put back into service what was only cordoned, with one try each."""
        self.cluster.stop.set()
        for name in sorted(self._cordoned):
            with contextlib.suppress(Failed, Interrupted, KeyboardInterrupt):
                uncordon(self.cluster, name)
                self._states[name] = "still running as before, and uncordoned again"
        return Stopped(cause, self._states)

    def _renew_lock(self) -> None:
        self.cluster.wait("the lock to be renewed", self._lock.renew, self.cluster.timeouts.health)

    def _spare_volumes(self, next_steps: list[Step]) -> None:
        """Longhorn rebuilds nothing on a node that is down or cordoned, so these need not wait."""
        if self.heed_longhorn and self._in_service() & {step.node.name for step in next_steps}:
            gates.await_volumes(self.cluster)

    def _in_service(self) -> set[str]:
        return {
            node["metadata"]["name"]
            for node in self.cluster.kubernetes.get(NODES)["items"]
            if readiness(node) == "True" and not cordoned_by(node)
        }

    def _reach(self, step: Step, doing: str, state: str) -> None:
        """`state` is what the node is left in if the roll stops now."""
        name = step.node.name
        self._states[name] = state
        done = sum(each in (_DONE, "drained and stopped") for each in self._states.values())
        self.cluster.say(f"[{done}/{len(self._states)}] {name}: {doing}")
