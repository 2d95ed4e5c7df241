"""Whether the images that the user has put in place are really there."""

from collections.abc import Iterator

from cluster.clients.factory import is_missing
from cluster.plan.model import ClusterPlan
from cluster.spec.parse import closest
from cluster.spec.problems import Problem


def check_boot_media(plan: ClusterPlan) -> Iterator[Problem]:
    spec, asked = plan.spec, set[str]()
    for node in filter(lambda node: not node.installed, plan.nodes):
        path, image = ("images", node.member.settings.image), spec.image_for(node.member)
        host = plan.site.hosts.get(node.host) if plan.site else None
        file = node.record.image_file
        storage = host.storages.get(node.record.image_storage) if host and file else None
        if file and storage and storage.volumes is not None and file not in storage.volumes:
            meant = closest(file, storage.volumes)
            remedy = (
                f"Did you mean `{meant}`?" if meant else "Upload it there, or correct the name."
            )
            message = f"{node.host} has no `{file}`."
            yield spec.versions_source.problem((*path, "file"), message, remedy)
        if image.installer and node.installer not in asked:
            asked.add(node.installer)
            if is_missing(node.installer, spec.trusted_roots):
                message = f"the registry has no {node.installer}."
                remedy = "Correct the name, or push the image."
                yield spec.versions_source.problem((*path, "installer"), message, remedy)
