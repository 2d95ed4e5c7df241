"""The Image Factory."""

import requests

from cluster.clients.tls import ContextAdapter, trusting
from cluster.plan.images import FACTORY, Schematic
from cluster.spec.problems import Failed

_TIMEOUT_SECONDS = 30


def register_schematic(
    schematic: Schematic, url: str = f"https://{FACTORY}", ca: str | None = None
) -> None:
    """A factory serves no installer of a schematic that was never posted to it."""
    try:
        with requests.Session() as session:
            session.mount("https://", ContextAdapter(trusting(ca)))
            response = session.post(f"{url}/schematics", schematic.text, timeout=_TIMEOUT_SECONDS)
        response.raise_for_status()
        given = response.json().get("id")
    except requests.RequestException as error:
        raise Failed(f"Could not post the new extensions to {url}: {error}") from None
    if given != schematic.id:
        raise Failed(f"{url} calls the new schematic {given}, and we expected {schematic.id}.")
