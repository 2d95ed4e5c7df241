"""A real Kubernetes control plane, with simulated kubelets and add-ons."""
