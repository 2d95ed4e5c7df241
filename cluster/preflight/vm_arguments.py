"""Whether the provider knows the raw VM arguments. Its SDK is slow to load, so only on demand."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cluster.spec.load import Spec
from cluster.spec.parse import closest
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath


def check_vm_arguments(spec: Spec) -> Iterator[Problem]:
    for member in filter(lambda member: member.settings.vm, spec.members):
        for keys, message, remedy in _faults(member.settings.vm, known_arguments(), ()):
            own = (*member.path, "vm", *keys) in spec.config_source.lines
            path = (*(member.path if own else member.pool_path), "vm", *keys)
            yield spec.config_source.problem(path, message, remedy)


def known_arguments() -> dict[str, object]:
    """Return the provider's VM arguments, each with its type annotation."""
    import pulumi_proxmoxve

    _, *parameters = inspect.signature(pulumi_proxmoxve.VmLegacyArgs.__init__).parameters.values()
    return {parameter.name: parameter.annotation for parameter in parameters}


def _faults(
    given: Mapping[str, Any], known: Mapping[str, object], path: KeyPath
) -> Iterator[tuple[KeyPath, str, str]]:
    import pulumi_proxmoxve

    for key, value in given.items():
        if key not in known:
            meant = closest(key, known)
            remedy = f"Did you mean `{meant}`?" if meant else "See the provider's `VmLegacy`."
            yield (*path, key), "the Proxmox provider has no such argument.", remedy
            continue
        annotation = str(known[key])
        block = re.search(r"VmLegacy\w+Args", annotation)
        items = value if isinstance(value, list) else [value]
        is_list = "Sequence" in annotation
        if is_list != isinstance(value, list) or any(
            isinstance(i, dict) != bool(block) for i in items
        ):
            one = "mapping" if block else "single value"
            shape = f"a list of {one}s" if is_list else f"a {one}"
            yield (*path, key), f"must be {shape}.", "See the provider's `VmLegacy`."
        elif block:
            inner = getattr(pulumi_proxmoxve, f"{block[0]}Dict").__annotations__
            for item in items:
                yield from _faults(item, inner, (*path, key))
