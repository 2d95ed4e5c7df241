"""The cluster as a simulated program sees and changes it."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import aiohttp

from cluster.sandbox.calls import CallLog
from cluster.sandbox.kubernetes.api import Api, ApiError, Manifest, Mirror
from cluster.sandbox.kubernetes.kinds import Kind, is_leaving, name_of
from cluster.sandbox.kubernetes.settings import Machines
from cluster.sandbox.pace import Pace

_LONGEST_BACKOFF_SECONDS = 8


class Backoff:
    """Lets an attempt through at once when its circumstances have changed."""

    def __init__(self) -> None:
        self.attempts = 0
        self._circumstances: object = None
        self._due = 0.0

    def allows(self, circumstances: object) -> bool:
        if circumstances == self._circumstances and time.monotonic() < self._due:
            return False
        self._circumstances = circumstances
        self._due = time.monotonic() + min(
            0.5 * 2 ** min(self.attempts, 8), _LONGEST_BACKOFF_SECONDS
        )
        self.attempts += 1
        return True


class View:
    def __init__(
        self, api: Api, machines: Machines, log: CallLog, pace: Pace, watch: Callable[[str], Mirror]
    ) -> None:
        self.api = api
        self.machines = machines
        self.pace = pace
        self._log = log
        self._watch = watch
        self._mirrors: dict[Kind, Mirror] = {}
        self._backoffs: dict[tuple[str, str], Backoff] = defaultdict(Backoff)
        self._told: set[tuple[str, str, str]] = set()

    @property
    def revision(self) -> int:
        return max((each.revision for each in self._mirrors.values()), default=0)

    def mirror(self, kind: Kind) -> Mirror:
        """A kind is watched from the first time that it is asked for."""
        if kind not in self._mirrors:
            self._mirrors[kind] = self._watch(kind.path())
        return self._mirrors[kind]

    def all(self, kind: Kind) -> list[Manifest]:
        if not self.mirror(kind).loaded.is_set():
            raise ApiError(404, f"no {kind.name} has been listed yet")
        return self.mirror(kind).all()

    def named(self, kind: Kind, name: str, namespace: str = "") -> Manifest | None:
        self.all(kind)
        return self.mirror(kind).named(name, namespace)

    async def ensure(self, kind: Kind, manifest: Manifest) -> Manifest:
        """The object of that name, which is created unless it exists."""
        namespace = manifest["metadata"].get("namespace") or ""
        if found := self.named(kind, name_of(manifest), namespace):
            return found
        created = await self.api.request("POST", kind.path(namespace), manifest)
        self.mirror(kind).add(created)
        return created

    async def patch(self, kind: Kind, found: Manifest, changes: Manifest) -> None:
        """`changes` are either all to the status, or none."""
        if not _holds(found, changes):
            path = kind.path_of(found) + ("/status" if "status" in changes else "")
            self.mirror(kind).note(await self.api.request("PATCH", path, changes))

    async def replace(
        self,
        kind: Kind,
        found: Manifest,
        wanted: Manifest,
        part: str = "",
        as_node: str | None = None,
    ) -> Manifest:
        if wanted == found:
            return found
        written = await self.api.request("PUT", kind.path_of(found) + part, wanted, as_node)
        self.mirror(kind).note(written)
        return written

    async def delete(self, kind: Kind, found: Manifest) -> None:
        if not is_leaving(found):
            await self.api.request("DELETE", kind.path_of(found))

    def may(self, action: str, subject: str, circumstances: object) -> bool:
        return self._backoffs[action, subject].allows(circumstances)

    def event(self, event: str, node_name: str, **details: str) -> None:
        host = self.machines.hosts.get(node_name)
        self._log.event(event, host.vm_name if host else node_name, **details)

    def tell(self, event: str, node_name: str, reason: str) -> None:
        """Log a trouble, once."""
        if (event, node_name, reason) not in self._told:
            self._told.add((event, node_name, reason))
            self.event(event, node_name, reason=reason)

    @contextlib.contextmanager
    def refusals_logged(self, node_name: str) -> Iterator[None]:
        """A failed step holds up no other, and the next pass tries it again."""
        try:
            yield
        except ApiError as error:
            if not error.is_race:
                self.tell("kubernetes-refused", node_name, str(error))
        except aiohttp.ClientError:
            pass


def _holds(found: object, changes: object) -> bool:
    if isinstance(changes, dict):
        present = found if isinstance(found, dict) else {}
        return all(_holds(present.get(key), value) for key, value in changes.items())
    return found == changes or (found is None and changes in ([], ""))
