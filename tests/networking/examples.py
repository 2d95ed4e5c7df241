"""The two networking examples, as projects to edit."""

import shutil

from tests.support import ROOT

LINK = "proxmox/network/cluster"
SDN = f"{LINK}/sdn"
EXTERNAL = "proxmox/network/external"


def example(project, name):
    shutil.copy(ROOT / f"config/examples/{name}.yml", project.config_file)
    return project


def of_kind(documents, kind):
    return {each["name"]: each for each in documents if each.get("kind") == kind}
