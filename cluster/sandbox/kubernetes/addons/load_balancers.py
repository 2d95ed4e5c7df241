"""Giving Services of the type LoadBalancer their addresses."""

from collections.abc import Iterable, Iterator
from ipaddress import ip_address, ip_network

from cluster.sandbox.kubernetes.kinds import SERVICE
from cluster.sandbox.kubernetes.view import View


async def assign_addresses(view: View, ranges: Iterable[str]) -> None:
    """A range is a CIDR or `first-last`. One that is neither holds no address."""
    services = [each for each in view.all(SERVICE) if each["spec"]["type"] == "LoadBalancer"]
    held = [each["status"]["loadBalancer"].get("ingress", []) for each in services]
    taken = {entry.get("ip") for entries in held for entry in entries}
    free = (address for each in ranges for address in _addresses(each) if address not in taken)
    for service, entries in zip(services, held, strict=True):
        if not entries and (address := next(free, None)):
            status = {"loadBalancer": {"ingress": [{"ip": address}]}}
            await view.patch(SERVICE, service, {"status": status})


def _addresses(text: str) -> Iterator[str]:
    try:
        if "/" in text:
            yield from map(str, ip_network(text, strict=False))
        else:
            first, last = map(ip_address, text.split("-"))
            yield from (str(first + step) for step in range(int(last) - int(first) + 1))
    except ValueError:
        return
