"""Stand-ins for the Pulumi provider plugins, which call the simulated APIs."""
