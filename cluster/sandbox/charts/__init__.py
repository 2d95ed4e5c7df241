"""Simulated chart repositories, with small charts that answer to the upstream values."""

from cluster.sandbox.charts.repositories import ChartRepositories, ChartSource

__all__ = ["ChartRepositories", "ChartSource"]
