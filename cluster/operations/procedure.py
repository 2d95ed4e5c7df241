"""A recipe as it is planned. Planning changes nothing; `runner` shows and runs the result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cluster.operations.lock import ClusterLock, renew_lock
from cluster.spec.problems import Failed, Problem


class Stage(Protocol):
    """A part of a procedure, which both says what it will do and does it."""

    def describe(self) -> Iterable[str]:
        """Return its lines of the plan. They must name all that it stops, wipes or deletes."""

    def run(self) -> None:
        """Do what the lines say, or raise Failed."""


@dataclass(frozen=True)
class Action:
    """A stage that one function performs."""

    act: Callable[[], object]
    lines: Sequence[str] = ()
    """The stage's lines of the plan. Only bookkeeping, such as writing a journal, has none."""

    def describe(self) -> Iterable[str]:
        return self.lines

    def run(self) -> None:
        self.act()


def _nothing() -> None:
    pass


def note(*lines: str) -> Action:
    """Return a stage that only adds lines to the plan."""
    return Action(_nothing, lines)


def run_stages(stages: Iterable[Stage]) -> None:
    """Run each stage in turn, but none once the lock is lost."""
    for stage in stages:
        is_note = isinstance(stage, Action) and stage.act is _nothing
        if not (is_note or isinstance(stage, Group)):
            renew_lock()
        stage.run()


@dataclass(frozen=True)
class Group:
    """Stages that belong together. The plan lists their lines under the heading, if it has one."""

    heading: str
    stages: Sequence[Stage]

    def describe(self) -> list[str]:
        lines = [line for stage in self.stages for line in stage.describe()]
        return [self.heading, *(f"  - {line}" for line in lines)] if self.heading else lines

    def run(self) -> None:
        run_stages(self.stages)


def listing(heading: str, items: Iterable[str]) -> list[Stage]:
    """Return a note that lists the items under the heading, or no stage if there are none."""
    listed = list(items)
    return [Group(heading, [note(*listed)])] if listed else []


@dataclass(frozen=True)
class Question:
    text: str = "Go on?"
    cluster_name: str | None = None
    """If this is set, the user must type it. That is for what cannot be undone."""


class Target(Protocol):
    """What a procedure acts on. A `LiveCluster` is one."""

    @property
    def lock(self) -> ClusterLock: ...

    def reload(self) -> None:
        """Forget what was read of the state, so that the next plan sees it as it is."""


@dataclass(frozen=True)
class Unopened:
    """The target of a recipe that reads the stack itself, and needs no built cluster."""

    lock: ClusterLock

    def reload(self) -> None:
        """Do nothing, since nothing was kept."""


@dataclass(frozen=True)
class Procedure:
    name: str
    """The recipe's name in the justfile."""
    target: Target
    stages: Sequence[Stage]
    warnings: Sequence[object] = ()
    leftovers: Sequence[Problem] = ()
    """What the user must clean up. It is shown before the run and after it."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The nodes that it should deal with and cannot, each with the reason."""
    question: Question | None = Question()
    locks: bool = True
    """This is False only for a procedure that changes neither the cluster nor its state."""
    arguments: Sequence[str] = ()
    """What follows the name in the command that goes on with a stopped run."""
    closing: str = ""
    """What is said once every stage has run."""
    then: "Callable[[], Procedure] | None" = None
    """This plans a sequel that needs the stages done. It runs unasked, under the same lock."""

    @property
    def lines(self) -> list[str]:
        return [line for stage in self.stages for line in stage.describe()]


class Stopped(Failed):
    """A stage that goes through several nodes ended early."""

    def __init__(self, cause: str, states: dict[str, str]) -> None:
        super().__init__(cause)
        self.states = states
        """What became of each node that had a step."""
