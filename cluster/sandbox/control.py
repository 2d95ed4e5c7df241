"""Faults: the site's end and the command's end."""

import os
from collections.abc import Callable, Mapping

import requests
from aiohttp import web

from cluster.sandbox import aging
from cluster.sandbox.janitor import LOG_VARIABLE
from cluster.sandbox.proxmox import ProxmoxError
from cluster.spec.problems import Problem, Refused

HOST = "sandbox.invalid"
_AGE = "Takes a number of days: the stack's client certificates become that much older"
_OLDEST_DAYS = 3000


def faults_app(faults: Mapping[str, tuple[str, Callable[[str], None]]]) -> web.Application:
    """`faults` gives each name its description and its action."""

    async def describe(_: web.Request) -> web.Response:
        described = {name: description for name, (description, _) in faults.items()} | {"age": _AGE}
        lines = (f"{name:12} {description}" for name, description in described.items())
        return web.Response(text="\n".join(lines))

    async def apply(request: web.Request) -> web.Response:
        name, target = request.query["name"], request.query["target"]
        try:
            if name not in faults:
                raise ValueError(f"there is no fault `{name}`")
            if not target:
                raise ValueError(f"`{name}` needs a host or a node")
            faults[name][1](target)
        except (ValueError, ProxmoxError) as error:
            return web.Response(status=400, text=str(error))
        return web.Response(text=f"{name} {target}: done")

    app = web.Application()
    app.add_routes([web.get("/", describe), web.post("/", apply)])
    return app


def catalogue() -> str:
    return _ask("GET", {})


def inject(name: str, target: str) -> str:
    if name != "age":
        return _ask("POST", {"name": name, "target": target})
    _need_sandbox()
    if not (target.isdecimal() and int(target) <= _OLDEST_DAYS):
        raise Refused(
            Problem(f"`age` needs up to {_OLDEST_DAYS} days.", "Try `just fault age 400`.")
        )
    aging.age_project(int(target))
    return f"{name} {target}: done"


def _need_sandbox() -> None:
    if LOG_VARIABLE not in os.environ:
        raise Refused(Problem("faults exist in the sandbox only.", "Run `just sandbox` first."))


def _ask(method: str, params: dict[str, str]) -> str:
    _need_sandbox()
    response = requests.request(method, f"https://{HOST}/", params=params, timeout=30)
    if not response.ok:
        raise Refused(Problem(f"{response.text}.", "`just fault` lists the faults."))
    return response.text
