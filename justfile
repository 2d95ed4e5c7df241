# Arguments go on as "$@": spliced in as text, half of `sh -c 'a && b'` would leave the sandbox.
set positional-arguments
set quiet

command := ".venv/bin/talos-proxmox"

[private]
default:
    just --list --unsorted

# Build config/config.yml in the sandbox and show the result
[no-exit-message]
demo *args:
    {{ command }} demo "$@"

# Run every test
[no-exit-message]
test *args:
    {{ command }} test "$@"

# Run the tests that start no server
[no-exit-message]
test-fast *args:
    {{ command }} test -m "not sandbox" --numprocesses=auto --maxprocesses=4 "$@"

# Open a shell, or run one command, inside a fresh sandbox
[no-exit-message]
sandbox *args:
    {{ command }} sandbox "$@"

# Break or mend something inside the sandbox
[no-exit-message]
fault *args:
    {{ command }} fault "$@"

# Write a first config and stack, from what Proxmox has
[no-exit-message]
init *args:
    {{ command }} init "$@"

# Validate the config and print the plan
[no-exit-message]
check *args:
    {{ command }} check "$@"

# Write machine configs and Helm values into a folder
[no-exit-message]
render *args:
    {{ command }} render "$@"

# List all that a site without the internet must mirror
[no-exit-message]
artifacts *args:
    {{ command }} artifacts "$@"

# Print the commands for the three Proxmox tokens, or create them
[no-exit-message]
token *args:
    {{ command }} token "$@"

# Build the cluster, or apply edits
[no-exit-message]
up *args:
    {{ command }} up "$@"

# Write talosconfig and kubeconfig, or merge them into your own
[no-exit-message]
credentials *args:
    {{ command }} credentials "$@"

# Write the files for the HAProxy ingress host into a folder
[no-exit-message]
ingress-bundle *args:
    {{ command }} ingress-bundle "$@"

# Report on VMs, Talos, etcd, Nodes, add-ons and certificates
[no-exit-message]
talos-health *args:
    {{ command }} talos-health "$@"

# Compare what the nodes run with the pins
[no-exit-message]
talos-versions *args:
    {{ command }} talos-versions "$@"

# Upgrade Talos, node by node
[no-exit-message]
talos-upgrade *args:
    {{ command }} talos-upgrade "$@"

# Upgrade Kubernetes by one minor at most
[no-exit-message]
talos-upgrade-k8s *args:
    {{ command }} talos-upgrade-k8s "$@"

# Power-cycle the nodes that have something pending, or those named
[no-exit-message]
restart *args:
    {{ command }} restart "$@"

# Drain and stop a host's nodes, or bring them back with --undo
[no-exit-message]
evacuate *args:
    {{ command }} evacuate "$@"

# Delete nodes that were taken out of the config
[no-exit-message]
remove *args:
    {{ command }} remove "$@"

# Rebuild nodes, dead or alive
[no-exit-message]
replace *args:
    {{ command }} replace "$@"

# Save etcd and the stack's encrypted state in one file
[no-exit-message]
backup *args:
    {{ command }} backup "$@"

# Bring back the control planes, the state or both from a backup
[no-exit-message]
restore *args:
    {{ command }} restore "$@"

# Delete the cluster's VMs and images
[no-exit-message]
destroy *args:
    {{ command }} destroy "$@"

# Measure the speed in the sandbox, against its targets
[no-exit-message]
bench *args:
    {{ command }} bench "$@"

# Write the editors' JSON Schemas, and the tables of docs/config.md
[no-exit-message]
schema *args:
    {{ command }} schema "$@"

# Install the pinned tools again, or download another talosctl
[no-exit-message]
tools *args:
    {{ command }} tools "$@"
