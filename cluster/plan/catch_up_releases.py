"""What an old state must learn from the records that Helm keeps in the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass

from cluster.plan.observed import InstalledChart, Stack


@dataclass(frozen=True)
class LiveRelease:
    """The newest revision of a release."""

    chart: InstalledChart
    is_deployed: bool
    by_pulumi: bool
    """Whether Pulumi's plugin wrote any of its revisions, and not only the `helm` command."""


@dataclass(frozen=True)
class ReleaseCorrection:
    name: str
    chart: InstalledChart | None
    """The chart that is installed, or None if the cluster no longer has the release."""

    def __str__(self) -> str:
        if self.chart is None:
            return f"forget the release {self.name}, which was uninstalled since"
        return f"take in the release {self.name} at {self.chart.version}"


def catch_up_releases(
    stack: Stack, live: Mapping[str, LiveRelease | None]
) -> list[ReleaseCorrection]:
    """List the corrections to the state's Helm releases.

    For each release in the config, `live` holds what the cluster has under its name."""
    corrections = []
    for name, release in sorted(live.items()):
        known = stack.charts.get(name)
        if release is None:
            # An inlined chart is no release, and is not retained.
            if known and known.retained and not known.failed:
                corrections.append(ReleaseCorrection(name, None))
        elif release.by_pulumi and (known is None or _was_upgraded(known, release)):
            corrections.append(ReleaseCorrection(name, release.chart))
    return corrections


def _was_upgraded(known: InstalledChart, release: LiveRelease) -> bool:
    versions = {each.version.removeprefix("v").partition("+")[0] for each in (known, release.chart)}
    return release.is_deployed and not known.failed and len(versions) > 1
