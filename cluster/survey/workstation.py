"""What the machine that runs this project needs: plugins, tools and Python packages."""

import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from cluster.clients import talosctl_releases
from cluster.clients.toolbox import PACKAGES
from cluster.spec.versions import Version

_PROVIDER_SDKS = ("pulumi_kubernetes", "pulumi_proxmoxve", "pulumiverse_talos")
_GITHUB = "github://api.github.com/"
_REQUIREMENTS = Path(__file__).parents[2] / "requirements.txt"


def plugins() -> Iterator[tuple[str, str]]:
    """Each that an SDK asks for, and its archive for this kind of machine."""
    for sdk in _PROVIDER_SDKS:
        # Read, since importing an SDK takes seconds.
        file = metadata.distribution(sdk).locate_file(f"{sdk}/pulumi-plugin.json")
        plugin = json.loads(file.read_text())
        name, version = plugin["name"], plugin["version"]
        owner, _, repository = plugin.get("server", "pulumi").removeprefix(_GITHUB).partition("/")
        releases = f"https://github.com/{owner}/{repository or f'pulumi-{name}'}/releases/download"
        archive = f"pulumi-resource-{name}-v{version}-{_platform()}.tar.gz"
        yield f"{name} {version}", f"{releases}/v{version}/{archive}"


def tools(talos: Version) -> Iterator[tuple[str, str]]:
    for package, (version, _) in PACKAGES.items():
        yield f"{package} {version}", "conda-forge"
    yield f"talosctl {talos}", f"{talosctl_releases.RELEASES}/{talos}/talosctl-{_platform()}"


def python_packages() -> list[str]:
    """The pins; or, where we were installed as a package, whatever was installed with us."""
    if not _REQUIREMENTS.is_file():
        return sorted({f"{each.name}=={each.version}" for each in metadata.distributions()})
    lines = (line.partition("#")[0].strip() for line in _REQUIREMENTS.read_text().splitlines())
    return [line for line in lines if line]


def _platform() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{talosctl_releases.ARCHITECTURES.get(machine, machine)}"
