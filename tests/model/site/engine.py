"""Pulumi's engine. It takes each resource's step as soon as the program declares that resource."""

import functools
import json
import re
from dataclasses import dataclass

from tests.model.site.stack import NAME, Checkpoint

ROOT = f"urn:pulumi:{NAME}::talos::pulumi:pulumi:Stack::talos-{NAME}"

_WAIT = ":Wait::"
_SECRET = {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"}


class StepFailed(Exception):
    pass


class Plugin:
    """By default, a resource only remembers its inputs."""

    replaced_by = ()

    def __init__(self, world):
        self.world = world

    def differs(self, old, inputs):
        return any(old.get(key) != value for key, value in inputs.items())

    def create(self, inputs):
        return inputs

    def update(self, old, inputs):
        return old | inputs

    def read(self, old):
        return old

    def delete(self, old):
        pass


@dataclass(slots=True)
class Declaration:
    type: str
    name: str
    parent: str | None
    plugin: Plugin | None = None
    """None for a component."""
    inputs: dict | None = None
    """None if one of them comes from a resource that this run could not make."""
    secret: tuple = ()
    """The keys of the secret inputs and outputs."""
    dependencies: tuple = ()
    ignore_changes: tuple = ()
    protect: bool = False


class Update:
    """One `pulumi up`, `refresh` or `destroy`."""

    def __init__(self, world, stack, plugin_for, targets=()):
        self.world, self.stack, self.plugin_for = world, stack, plugin_for
        self.old = {each["urn"]: each for each in stack.state.resources}
        self.new = {ROOT: self.old.pop(ROOT, {"urn": ROOT, "type": "pulumi:pulumi:Stack"})}
        self.pending = stack.state.pending
        self.targets = _pattern(tuple(targets)) if targets else None
        self.failures, self.blocked, self.skipped, self.done = {}, set(), set(), set()
        self._is_worth_a_pass = True

    def passes(self):
        """Yield each time that the program is to declare its resources.

        The real engine takes independent steps at once, so a wait may be ended by a step that is
        declared after it. Here such a wait fails, and gets its turn again in another pass."""
        while self._is_worth_a_pass:
            self._is_worth_a_pass = False
            self.failures = {urn: why for urn, why in self.failures.items() if _WAIT not in urn}
            self.blocked = set(self.failures)
            yield

    def register(self, it):
        """Return the resource's URN, and its outputs or None."""
        types = f"{it.parent.split('::')[2]}${it.type}" if it.parent else it.type
        urn = f"urn:pulumi:{NAME}::talos::{types}::{it.name}"
        old, needed = self.old.get(urn), {it.parent, *it.dependencies}
        if urn in self.done:
            return urn, _revealed(self.new[urn].get("outputs", {}))
        if urn in self.blocked or needed & self.blocked:
            self.blocked.add(urn)
            return urn, None
        if not self._is_targeted(urn):
            if old is None:
                self.skipped.add(urn)
                return urn, None
            self.new[urn] = self.old.pop(urn)
            self.done.add(urn)
            return urn, _revealed(old.get("outputs", {}))
        try:
            if needed & self.skipped:
                raise StepFailed("it depends on a resource that was not specified in --target")
            if it.plugin and it.inputs is None:
                self.blocked.add(urn)
                return urn, None
            outputs = self._step(urn, it, old)
        except StepFailed as failure:
            self.failures[urn] = failure
            self.blocked.add(urn)
            self._save(f"record the failure of {it.name}")
            return urn, None
        self.done.add(urn)
        return urn, outputs

    def _step(self, urn, it, old):
        resource = {"urn": urn, "type": it.type, "parent": it.parent or ROOT}
        if it.plugin is None:
            self.old.pop(urn, None)
            self.new[urn] = old or resource
            return {}
        inputs, outputs = it.inputs, None
        if old:
            outputs = _revealed(old.get("outputs", {}))
            if it.ignore_changes:
                inputs = _ignoring(inputs, _revealed(old.get("inputs", {})), it.ignore_changes)
        changes = not old or old.get("initErrors") or it.plugin.differs(outputs, inputs)
        if changes:
            if old and any(outputs.get(key) != inputs[key] for key in it.plugin.replaced_by):
                if old.get("protect"):
                    raise StepFailed("unable to replace resource: it is marked for protection")
                it.plugin.delete(outputs)
                old = None
            operation = {"type": "updating" if old else "creating", "resource": resource}
            self._save(
                f"begin with {it.name}", {**operation, "resource": resource | {"inputs": {}}}
            )
            outputs = it.plugin.update(outputs, inputs) if old else it.plugin.create(inputs)
        self.old.pop(urn, None)
        self.new[urn] = resource | {
            "custom": True,
            "id": it.name,
            "provider": "default::1",
            "inputs": _concealed(inputs, it.secret),
            "outputs": _concealed(outputs, it.secret) if changes else old.get("outputs", {}),
            "dependencies": it.dependencies,
            "protect": it.protect,
        }
        if changes:
            self._save(f"record {it.name}")
            self._is_worth_a_pass |= any(_WAIT in each for each in self.failures)
        return outputs

    def delete_the_rest(self):
        """Delete what the program has not declared, unless a step has failed."""
        for urn, old in reversed([] if self.failures else list(self.old.items())):
            if not self._is_targeted(urn):
                continue
            try:
                if old.get("protect"):
                    raise StepFailed("cannot be deleted because it is protected")
                self.plugin_for(old["type"]).delete(_revealed(old.get("outputs", {})))
            except StepFailed as failure:
                self.failures[urn] = failure
                break
            del self.old[urn]
            self._save(f"forget {urn.rpartition('::')[2]}")
        self._save("save the state")

    def destroy(self):
        self.delete_the_rest()
        if not self.failures:
            self.new = {}
            self._save("empty the state")

    def refresh(self):
        for urn, old in list(self.old.items()):
            if old.get("custom") and self._is_targeted(urn):
                try:
                    outputs = self.plugin_for(old["type"]).read(old["outputs"])
                except StepFailed as failure:
                    self.failures[urn] = failure
                    continue
                self.old[urn] = old | {"outputs": outputs, "initErrors": []}
                if outputs is None:
                    del self.old[urn]
        self._save("save the refreshed state")

    def _is_targeted(self, urn):
        return self.targets is None or self.targets.fullmatch(urn)

    def _save(self, what, *operations):
        resources, state = (*self.new.values(), *self.old.values()), self.stack.state
        checkpoint = Checkpoint(resources, (*self.pending, *operations))
        if checkpoint != state:
            with self.world.write(what):
                self.stack.history.append(checkpoint)


@functools.cache
def _pattern(targets):
    return re.compile("|".join(re.escape(each).replace(r"\*\*", ".*") for each in targets))


def _ignoring(inputs, old, paths):
    inputs = dict(inputs)
    for path in paths:
        key, _, rest = path.partition(".")
        if rest:
            inputs[key] = _ignoring(inputs[key], old.get(key, {}), [rest])
        elif key in old:
            inputs[key] = old[key]
        else:
            inputs.pop(key, None)
    return inputs


def _concealed(values, secret):
    hidden = {
        key: _SECRET | {"plaintext": json.dumps(values[key])} for key in secret if key in values
    }
    return values | hidden


def _revealed(values):
    return {
        key: json.loads(value["plaintext"])
        if type(value) is dict and "plaintext" in value
        else value
        for key, value in values.items()
    }
