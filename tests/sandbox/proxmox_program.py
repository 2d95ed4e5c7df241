"""A Pulumi program that declares whatever `resources.json` lists."""

import functools
import json
from pathlib import Path

import pulumi
import pulumi_proxmoxve as proxmox

wanted = json.loads(Path("resources.json").read_text())
provider = proxmox.Provider("proxmox", **wanted["provider"])
declared = {}
for name, resource in wanted["resources"].items():
    for disk in resource["args"].get("disks", []):
        if disk.get("import_from") in declared:
            disk["import_from"] = declared[disk["import_from"]].id
    resource_class = functools.reduce(getattr, resource["class"].split("."), proxmox)
    options = pulumi.ResourceOptions(provider=provider, **resource.get("options", {}))
    declared[name] = resource_class(name, opts=options, **resource["args"])
