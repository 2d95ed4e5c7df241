"""A row for every key whose verdict is "Applies" or "Waits for a restart"."""

from tests.edits import bridged, overlaid

ROUNDS = [*bridged.ROUNDS, *overlaid.ROUNDS]

# A time-out leaves no trace on a site. In its place, the wait that it ends must be given it.
DEADLINES_OF_A_RUN = {
    "timeouts.boot": ("cp-1-boots", "seconds"),
    "timeouts.bootstrap": ("bootstrap-api-answers", "seconds"),
    "timeouts.ready": ("cp-1-ready", "seconds"),
    "timeouts.health": ("cp-1-settings", "health_seconds"),
    "timeouts.settle": ("cp-1-settings", "settle_seconds"),
    "timeouts.bridge": ("sdn-overlay", "seconds"),
}
DEADLINES_OF_AN_UPGRADE = {
    "timeouts.drain": "worker-1 to drain",
    "timeouts.upgrade": "worker-1 to come back",
}
DEADLINES_OF_A_QUERY = {"timeouts.query": ("talosctl", "Kubernetes", "Proxmox")}

# `cni` chooses between these two, so the one edit that there is must be refused.
ALWAYS_ON = {"addons.cilium.enabled": "cilium", "addons.calico.enabled": "calico"}
