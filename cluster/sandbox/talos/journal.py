"""What one boot of a node has to tell, and who is listening."""

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import TypeVar

from google.protobuf.message import Message
from grpclib import GRPCError, Status

from cluster.sandbox.talos import api_pb2 as api

Sample = TypeVar("Sample")


def connection_lost() -> GRPCError:
    return GRPCError(Status.UNAVAILABLE, "error reading from server: EOF")


class Journal:
    def __init__(self) -> None:
        self.events: list[api.Event] = []
        self.console: list[str] = []
        self._listeners: set[Callable[[], None]] = set()
        self._closed = False

    def publish(self, payload: Message, actor_id: str = "") -> None:
        event = api.Event(id=f"{len(self.events):019d}0", actor_id=actor_id)
        event.data.type_url = f"talos/runtime/machine.{payload.DESCRIPTOR.name}"
        event.data.value = payload.SerializeToString()
        self.events.append(event)
        self.notify()

    def print(self, line: str) -> None:
        self.console.append(f"user: warning: [{datetime.now(UTC):%FT%T.%fZ}]: [talos] {line}\n")

    def notify(self) -> None:
        for listener in self._listeners:
            listener()

    def close(self) -> None:
        self._closed = True
        self.notify()

    async def follow(self, sample: Callable[[], Sample]) -> AsyncIterator[Sample]:
        """`sample()` now and at every change, with none skipped, until the node goes down."""
        samples: asyncio.Queue[Sample | None] = asyncio.Queue()

        def listen() -> None:
            samples.put_nowait(None if self._closed else sample())

        listen()
        self._listeners.add(listen)
        try:
            while (taken := await samples.get()) is not None:
                yield taken
        finally:
            self._listeners.remove(listen)
        raise connection_lost()
