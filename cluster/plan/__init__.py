"""The spec and what was observed, turned into a ClusterPlan or into refusals."""
