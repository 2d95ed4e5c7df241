"""What Talos's newer configuration documents have in common."""

from typing import Any

Document = dict[str, Any]


def document(kind: str, **fields: object) -> Document:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def link_alias(name: str, mac: str) -> Document:
    # Talos's mac() gives lower case; an upper-case address validates and matches nothing.
    selector = f'mac(link.permanent_addr) == "{mac.lower()}"'
    return document("LinkAliasConfig", name=name, selector={"match": selector})
