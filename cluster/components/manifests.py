"""Plain Kubernetes objects as Pulumi resources."""

import importlib.metadata
import itertools
from collections.abc import Sequence

import pulumi

from cluster.render.addons.inline import annotated
from cluster.spec.addons.files import Manifest, identity

# The provider's wait blocks on a dead node, and the config has the last word on its own fields.
_ANNOTATIONS = {"pulumi.com/skipAwait": "true", "pulumi.com/patchForce": "true"}
_FOUNDATIONS = ("Namespace", "CustomResourceDefinition")
_HOLD_DATA = (*_FOUNDATIONS, "PersistentVolume", "PersistentVolumeClaim")
_BUILT_IN = {
    *("admissionregistration", "apiregistration", "certificates", "coordination", "discovery"),
    *("flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource"),
    *("scheduling", "storage"),
}
_SECRET_FIELDS = ("data", "stringData")
_STAGES = ("", "alpha1", "alpha2", "alpha3", "beta1", "beta2", "beta3")
_VERSIONS = [f"v{major}{stage}" for major, stage in itertools.product((1, 2, 3), _STAGES)]


def in_stages(manifests: Sequence[Manifest]) -> list[list[Manifest]]:
    """Each stage needs the one before. A token's Secret is deleted if it precedes its account."""
    early = (_FOUNDATIONS, ("ServiceAccount",))
    stages = [[each for each in manifests if each["kind"] in kinds] for kinds in early]
    return [*stages, [each for each in manifests if not any(each["kind"] in k for k in early)]]


def is_custom(manifest: Manifest) -> bool:
    group = manifest["apiVersion"].rpartition("/")[0]
    return "." in group and group.removesuffix(".k8s.io") not in _BUILT_IN


def declare_object(
    owner: str, manifest: Manifest, opts: pulumi.ResourceOptions, field_manager: str | None = None
) -> pulumi.Resource:
    group, _, version = manifest["apiVersion"].rpartition("/")
    kind = manifest["kind"]
    manager = {"pulumi.com/patchFieldManager": field_manager} if field_manager else {}
    others = [each for each in _VERSIONS if group and each != version]
    careful = pulumi.ResourceOptions(
        # Under a new version of its API it would be upserted, and then deleted under the old.
        aliases=[pulumi.Alias(type_=f"kubernetes:{group}/{each}:{kind}") for each in others],
        # Taking a line out of the config must not take data along.
        retain_on_delete=kind in _HOLD_DATA or None,
    )
    name = f"{owner}/{identity(manifest)}".replace("::", ":%3A")
    return _declare(name, annotated(manifest, _ANNOTATIONS | manager), opts.merge(careful))


def declare_core(
    kind: str, name: str, opts: pulumi.ResourceOptions, **fields: object
) -> pulumi.Resource:
    """As the SDK's own class would, which takes half a second to load on every run."""
    return _declare(name, {"apiVersion": "v1", "kind": kind, **fields}, opts)


def _declare(name: str, manifest: Manifest, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    group, _, version = manifest["apiVersion"].rpartition("/")
    secret = _SECRET_FIELDS if (group, manifest["kind"]) == ("", "Secret") else ()
    inputs = {
        key: pulumi.Output.secret(value) if key in secret else value
        for key, value in manifest.items()
        if key != "status"
    }
    own = pulumi.ResourceOptions(
        additional_secret_outputs=list(secret) or None,
        version=importlib.metadata.version("pulumi_kubernetes"),
    )
    token = f"kubernetes:{group or 'core'}/{version}:{manifest['kind']}"
    return pulumi.CustomResource(token, name, inputs, opts.merge(own))
