"""Ranges of addresses for load balancers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, summarize_address_range
from typing import Annotated

from pydantic import BeforeValidator

from cluster.spec.external import AddressRange
from cluster.spec.fields import from_text, invalid


@dataclass(frozen=True, order=True)
class Span(AddressRange):
    @classmethod
    def of(cls, network: IPv4Network) -> "Span":
        return cls(network.network_address, network.broadcast_address)

    def overlaps(self, other: AddressRange) -> bool:
        return self.first <= other.last and other.first <= self.last

    def networks(self) -> Iterator[IPv4Network]:
        return summarize_address_range(self.first, self.last)


def without(spans: Iterable[Span], taken: Iterable[IPv4Address]) -> list[Span]:
    """What is left of the spans, in order and with no address twice."""
    holes, left, start = sorted(map(int, taken)), [], 0
    for span in sorted(spans):
        start, end = max(start, int(span.first)), int(span.last) + 1
        for hole in [*(each for each in holes if start <= each < end), end]:
            if start < hole:
                left.append(Span(IPv4Address(start), IPv4Address(hole - 1)))
            start = max(start, min(hole + 1, end))
    return left


def _span(text: str) -> Span:
    first, dash, last = (part.strip() for part in text.replace("\N{EN DASH}", "-").partition("-"))
    try:
        span = Span(IPv4Address(first), IPv4Address(last)) if dash else Span.of(IPv4Network(text))
    except ValueError:
        remedy = "Write it like `10.0.0.220-10.0.0.230` or `10.50.0.0/24`."
        raise invalid(f"{text!r} is not a range of IPv4 addresses.", remedy) from None
    if span.first > span.last:
        raise invalid(f"{text} ends before it starts.", f"Write `{span.last}-{span.first}`.")
    return span


Pool = Annotated[
    tuple[Annotated[Span, from_text(_span, "10.0.0.220-10.0.0.230")], ...],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
