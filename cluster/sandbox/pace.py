"""How long simulated work takes."""

import asyncio
from enum import StrEnum


class Pace(StrEnum):
    INSTANT = "instant"
    REAL = "real"

    def seconds(self, lifelike: float, instant: float = 0.0) -> float:
        return lifelike if self is Pace.REAL else instant

    async def take(self, lifelike: float, instant: float = 0.0) -> None:
        await asyncio.sleep(self.seconds(lifelike, instant))
