"""One side of some BGP sessions."""

from typing import Annotated

from pydantic import Field

from cluster.spec.fields import Address, Model, Name

_Asn = Annotated[int, Field(ge=1, le=4_294_967_294)]


class Peer(Model):
    address: Address = Field(description="The router's address.")
    asn: _Asn = Field(description="The router's AS number, like `64520`.")


class Bgp(Model):
    asn: _Asn = Field(description="Our own AS number, like `64512`.")
    peers: dict[Name, Peer] = Field(
        description="Routers by name, like `{router: {address: 10.0.0.1, asn: 64520}}`."
    )
