from cluster.render.node_metadata import split_labels
from cluster.render.talos import own_patch
from tests.support import ONE_NODE, node_of

LABELS = {
    "node-role.kubernetes.io/worker": "",
    "node-restriction.kubernetes.io/tier": "x",
    "node.kubernetes.io/pool": "a",
    "example.net/tier": "b",
    "notkubernetes.io/x": "c",
    "plain": "d",
}


def documents(plan, name):
    main, *others = own_patch(plan, node_of(plan, name))
    return main, {document["kind"]: document for document in others}


def test_a_control_plane_gets_its_name_its_nic_by_mac_and_the_vip(project):
    plan = project.edit({"controlplane/nodes/cp-1/mac": "02:AA:BB:CC:DD:01"}).plan()
    main, by_kind = documents(plan, "cp-1")
    assert (by_kind["HostnameConfig"]["hostname"], by_kind["HostnameConfig"]["auto"]) == (
        "cp-1",
        "off",
    )
    alias, link, vip = by_kind["LinkAliasConfig"], by_kind["LinkConfig"], by_kind["Layer2VIPConfig"]
    assert alias["selector"]["match"] == 'mac(link.permanent_addr) == "02:aa:bb:cc:dd:01"'
    assert alias["name"] == link["name"] == vip["link"]
    assert link["addresses"] == [{"address": "10.0.0.11/24"}]
    assert link["routes"] == [{"gateway": "10.0.0.1"}]
    assert vip["name"] == "10.0.0.10"
    assert main["machine"]["install"]["disk"] == "/dev/sda"
    assert main["machine"]["features"]["kubePrism"] == {"enabled": True, "port": 7445}
    assert main["cluster"]["network"]["cni"] == {"name": "none"}
    assert main["cluster"]["proxy"] == {"disabled": True}
    assert main["cluster"]["externalCloudProvider"] == {"enabled": True}
    assert main["cluster"]["apiServer"]["extraArgs"]["service-account-issuer"] == plan.endpoint


def test_a_moved_endpoint_leaves_the_issuer_of_the_pods_tokens(project, built):
    plan = project.edit({"proxmox/network/cluster/kubeapi_vip": "10.0.0.9"}).plan(built)
    flags = documents(plan, "cp-1")[0]["cluster"]["apiServer"]["extraArgs"]
    assert plan.endpoint == "https://10.0.0.9:6443"
    assert flags == dict.fromkeys(
        ("service-account-issuer", "api-audiences"), "https://10.0.0.10:6443"
    )


def test_a_worker_has_no_vip_and_no_etcd(project):
    main, by_kind = documents(project.plan(), "worker-1")
    assert "Layer2VIPConfig" not in by_kind
    assert "etcd" not in main["cluster"]


def test_control_planes_run_pods_only_without_workers(project):
    assert not documents(project.plan(), "cp-1")[0]["cluster"]["allowSchedulingOnControlPlanes"]
    main, by_kind = documents(project.edit(ONE_NODE).plan(), "cp-1")
    assert main["cluster"]["allowSchedulingOnControlPlanes"]
    assert "Layer2VIPConfig" not in by_kind


def test_a_worker_sets_only_what_it_may(project):
    marks = {"labels": LABELS, "taints": ["dedicated=ai:NoSchedule"]}
    for pool in ("controlplane", "workers/general"):
        project.edit({f"{pool}/{key}": value for key, value in marks.items()})
    # CoreDNS needs one node without a taint.
    plan = project.edit({"workers/general/nodes/worker-3/taints": []}).plan()
    worker, control_plane = (documents(plan, name)[0]["machine"] for name in ("worker-1", "cp-1"))
    assert list(split_labels(node_of(plan, "worker-1"))[1]) == sorted(list(LABELS)[:2])
    assert list(worker["nodeLabels"]) == sorted(list(LABELS)[2:])
    assert "nodeTaints" not in worker
    assert worker["kubelet"]["extraConfig"]["registerWithTaints"] == [
        {"key": "dedicated", "value": "ai", "effect": "NoSchedule"}
    ]
    assert control_plane["nodeLabels"] == LABELS
    assert control_plane["nodeTaints"] == {"dedicated": "ai:NoSchedule"}


def test_patches_follow_ours_in_the_order_cluster_pool_node(project):
    (project.folder / "pool.yaml").write_text("from: pool\n")
    project.edit(
        {
            "workers/general/nodes/worker-1/patches": ["from: node\n"],
            "workers/general/patches": ["pool.yaml"],
            "talos/patches": [{"from": "cluster"}],
        }
    )
    plan = project.plan()
    theirs = {
        name: [patch.documents[0]["from"] for patch in node_of(plan, name).patches]
        for name in ("worker-1", "worker-2", "cp-1")
    }
    assert theirs == {
        "worker-1": ["cluster", "pool", "node"],
        "worker-2": ["cluster", "pool"],
        "cp-1": ["cluster"],
    }
