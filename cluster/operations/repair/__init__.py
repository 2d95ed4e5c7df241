"""The recipes that delete VMs, and those that save and restore the cluster."""
