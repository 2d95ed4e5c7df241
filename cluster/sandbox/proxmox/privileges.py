"""The privileges and built-in roles of each Proxmox VE release."""

import re

# Per group, the privileges of an auditor, of a user, of an administrator, and of root alone.
_GROUPS = {
    "VM": (
        "VM.Audit",
        "VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt",
        "VM.Allocate VM.Clone VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory "
        "VM.Config.Network VM.Config.Options VM.Migrate VM.Snapshot VM.Snapshot.Rollback",
        "",
    ),
    "Sys": (
        "Sys.Audit",
        "",
        "Sys.Console Sys.Syslog",
        "Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt",
    ),
    "Datastore": (
        "Datastore.Audit",
        "Datastore.AllocateSpace",
        "Datastore.Allocate Datastore.AllocateTemplate",
        "",
    ),
    "SDN": ("SDN.Audit", "SDN.Use", "SDN.Allocate", ""),
    "User": ("", "", "Group.Allocate Realm.AllocateUser User.Modify", "Realm.Allocate"),
    "Pool": ("Pool.Audit", "Pool.Audit", "Pool.Allocate", ""),
    "Mapping": ("Mapping.Audit", "Mapping.Use", "Mapping.Modify", ""),
}
_VM_ONLY_IN = {
    8: ("", "", "VM.Monitor", ""),
    9: (
        "VM.GuestAgent.Audit",
        "VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite",
        "VM.GuestAgent.Unrestricted VM.Replicate",
        "",
    ),
}
MAJOR_VERSIONS = tuple(_VM_ONLY_IN)

_NAME = r"/[A-Za-z0-9._-]+"
ACL_PATH = re.compile(
    rf"/|/access(/(groups|realm)({_NAME})?)?|/(nodes|storage)({_NAME})?|/pool({_NAME}){{0,3}}"
    rf"|/vms(/[1-9]\d{{2,}})?|/mapping({_NAME}){{0,2}}"
    rf"|/sdn(/(controllers|dns|fabrics|ipams)({_NAME})?)?"
    rf"|/sdn/zones({_NAME}({_NAME}(/[1-9]\d{{0,3}})?)?)?"
)


def built_in_roles(major_version: int) -> dict[str, set[str]]:
    """`Administrator` holds every privilege that the release knows."""
    roles: dict[str, set[str]] = {
        "Administrator": {"Permissions.Modify"},
        "NoAccess": set(),
        "PVEAdmin": set(),
        "PVEAuditor": set(),
        "PVETemplateUser": {"VM.Audit", "VM.Clone"},
    }
    for group, tiers in [*_GROUPS.items(), ("VM", _VM_ONLY_IN[major_version])]:
        auditor, user, admin, root = (set(tier.split()) for tier in tiers)
        roles["Administrator"] |= auditor | user | admin | root
        roles["PVEAdmin"] |= (auditor | user | admin) - {"Mapping.Modify"}
        roles["PVEAuditor"] |= auditor
        roles.setdefault(f"PVE{group}Admin", set()).update(auditor, user, admin)
        if user:
            roles.setdefault(f"PVE{group}User", set()).update(auditor, user)
    return roles
