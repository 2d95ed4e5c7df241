"""What `talos-health` and `talos-versions` find."""
