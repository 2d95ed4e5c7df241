"""The record of what was done to the site: `$SANDBOX_LOG`."""

import json
import time
from collections.abc import Mapping
from pathlib import Path


class CallLog:
    """Appends one JSON line per API call or event. Callers leave secrets out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def call(
        self,
        api: str,
        method: str,
        path: str,
        params: Mapping[str, object],
        node: str | None = None,
        **details: object,
    ) -> None:
        """Record a request. `node` is the name of the VM that it concerns."""
        self._append(api=api, method=method, path=path, params=dict(params), node=node, **details)

    def event(self, event: str, node: str | None, **details: object) -> None:
        self._append(event=event, node=node, **details)

    def _append(self, **entry: object) -> None:
        with self.path.open("a") as log:
            log.write(json.dumps({"time": round(time.time(), 3), **entry}) + "\n")
