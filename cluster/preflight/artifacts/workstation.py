"""What the machine that runs this project needs: plugins, tools and Python packages."""

import json
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from cluster.clients.talosctl_releases import release_folder, release_url, this_platform
from cluster.clients.toolbox import PACKAGES
from cluster.spec.versions import Version

_PROVIDER_SDKS = ("pulumi_kubernetes", "pulumi_proxmoxve", "pulumiverse_talos")
_GITHUB = "github://api.github.com/"
_REQUIREMENTS = Path(__file__).parents[2] / "requirements.txt"


def plugins() -> Iterator[tuple[str, str]]:
    """Yield each plugin that an SDK asks for, and its archive for this kind of machine."""
    for sdk in _PROVIDER_SDKS:
        # Read, since importing an SDK takes seconds.
        file = metadata.distribution(sdk).locate_file(f"{sdk}/pulumi-plugin.json")
        plugin = json.loads(file.read_text())
        name, version = plugin["name"], plugin["version"]
        owner, _, repository = plugin.get("server", "pulumi").removeprefix(_GITHUB).partition("/")
        releases = f"https://github.com/{owner}/{repository or f'pulumi-{name}'}/releases/download"
        archive = f"pulumi-resource-{name}-v{version}-{this_platform()}.tar.gz"
        yield f"{name} {version}", f"{releases}/v{version}/{archive}"


def tools(talos: Version) -> Iterator[tuple[str, ...]]:
    """Yield each tool and its source, and for the nodes' talosctl the folder to put it in."""
    for package, (version, _) in PACKAGES.items():
        yield f"{package} {version}", "conda-forge"
    yield f"talosctl {talos}", release_url(talos), str(release_folder(talos))


def python_packages() -> list[str]:
    """List the pinned packages or, if we were installed as a package, all that are installed."""
    if not _REQUIREMENTS.is_file():
        return sorted({f"{each.name}=={each.version}" for each in metadata.distributions()})
    lines = (line.partition("#")[0].strip() for line in _REQUIREMENTS.read_text().splitlines())
    return [line for line in lines if line]
