"""A simulated Proxmox VE cluster, behind its REST API."""

from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.server import Proxmox

__all__ = ["Proxmox", "ProxmoxError"]
