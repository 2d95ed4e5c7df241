"""How long simulated work takes."""

import asyncio
from enum import StrEnum


class Pace(StrEnum):
    INSTANT = "instant"
    REAL = "real"

    def seconds(self, lifelike: float) -> float:
        return lifelike if self is Pace.REAL else 0.0

    async def take(self, lifelike: float) -> None:
        await asyncio.sleep(self.seconds(lifelike))
