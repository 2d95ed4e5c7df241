"""The time-outs of one boot. They take their real time at any pace, unless a fault skips ahead."""

import asyncio
from collections.abc import Callable

PULL_SECONDS = 20 * 60
JOIN_SECONDS = 30 * 60
BOOT_SECONDS = 70 * 60

Action = Callable[[], None]


class Deadlines:
    def __init__(self, after: Callable[[float, Action], asyncio.TimerHandle]) -> None:
        self._after = after
        self._running: dict[str, tuple[asyncio.TimerHandle, Action]] = {}

    def start(self, name: str, seconds: float, expire: Action) -> None:
        """A deadline of this name that is running already keeps its time."""

        def end() -> None:
            del self._running[name]
            expire()

        if name not in self._running:
            self._running[name] = self._after(seconds, end), expire

    def cancel(self, *names: str) -> None:
        for name in self._running.keys() & names:
            self._running.pop(name)[0].cancel()

    def skip(self, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        for name, (timer, expire) in list(self._running.items()):
            self.cancel(name)
            self.start(name, max(timer.when() - now - seconds, 0), expire)
