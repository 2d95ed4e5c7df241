import json

from tests.addons import CALICO, PODINFO, thing, with_longhorn_and_a_gpu
from tests.components.recording import SECRET_MARK, declare
from tests.support import empty_site


def test_calicos_crds_come_first_then_its_operator_then_its_resources(project):
    made = declare(project.edit(CALICO).plan(empty_site()))
    assert "calico-crds-crds-served" in made["calico-release"].after
    peer = made.all_before("calico/BGPPeer.crd.projectcalico.org/router")
    assert {"calico-kinds-served", "calico-release"} <= peer
    assert "calico-operates" not in peer, "its agents may need the router in order to be ready"


def test_the_runtime_class_precedes_the_plugin_and_longhorn_is_told_before_it_goes(project):
    made = declare(with_longhorn_and_a_gpu(project).plan(empty_site()))
    runtime = "nvidia-device-plugin/RuntimeClass.node.k8s.io/nvidia"
    assert runtime in made["nvidia-device-plugin-release"].after
    assert "longhorn-release" in made["longhorn-removal"].after
    assert made["longhorn-removal"].request.deletedWith


def test_the_users_objects_keep_their_data_their_secrets_and_their_identity(project):
    manifests = [
        thing("Widget", "a", "example.net/v1", spec={}),
        thing("Secret", "b", stringData={"key": "hush"}),
        thing("PersistentVolumeClaim", "c"),
        thing("Namespace", "d"),
        thing("ServiceAccount", "f"),
        thing("ClusterRole", "e", "rbac.authorization.k8s.io/v1"),
    ]
    own = {"manifests": manifests, "releases": {"podinfo": PODINFO | {"privileged": True}}}
    made = declare(project.edit({"addons": own}).plan(empty_site()))
    kept = {name for name, each in made.resources.items() if each.request.retainOnDelete}
    assert {
        "manifests/PersistentVolumeClaim/c",
        "manifests/Namespace/d",
        "podinfo-namespace",
    } <= kept
    assert "manifests/Secret/b" not in kept
    assert "manifests/ServiceAccount/f" in made["manifests/Secret/b"].after
    assert SECRET_MARK in made["manifests/Secret/b"].inputs["stringData"]
    widget = "manifests/Widget.example.net/a"
    assert {"manifests-kinds-served", "manifests/Namespace/d", "podinfo-runs"} <= made.all_before(
        widget
    )
    role = made["manifests/ClusterRole.rbac.authorization.k8s.io/e"]
    assert "manifests-kinds-served" not in role.after, "an operator needs it to make its CRDs"
    assert "example.net/v1beta1:Widget" in str(made[widget].request)
    assert "pulumi.com/skipAwait" in json.dumps(made[widget].inputs)
