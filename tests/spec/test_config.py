import pytest

from cluster.sandbox.pki import KeyPair
from tests.support import COUNTED, GONE, ONE_NODE, ROOT, Project

LINK = "proxmox/network/cluster"
CP1, CP2 = "controlplane/nodes/cp-1", "controlplane/nodes/cp-2"


def test_the_reference_build_has_its_six_nodes(project):
    found = [
        (
            m.name,
            m.role,
            m.settings.host,
            m.settings.vmid,
            str(m.settings.ip),
            m.settings.memory_mib,
        )
        for m in project.spec().members
    ]
    assert found == [
        ("cp-1", "controlplane", "pve1", 101, "10.0.0.11", 8192),
        ("cp-2", "controlplane", "pve2", 102, "10.0.0.12", 8192),
        ("cp-3", "controlplane", "pve3", 103, "10.0.0.13", 8192),
        ("worker-1", "worker", "pve1", 111, "10.0.0.21", 16384),
        ("worker-2", "worker", "pve2", 112, "10.0.0.22", 16384),
        ("worker-3", "worker", "pve3", 113, "10.0.0.23", 16384),
    ]


def test_counted_nodes_get_names_and_blocks_of_addresses(project):
    assert {m.name: str(m.settings.ip) for m in project.edit(COUNTED).spec().members} == {
        "prod-controlplane-01": "10.0.0.11",
        "prod-controlplane-02": "10.0.0.12",
        "prod-controlplane-03": "10.0.0.13",
        "prod-apps-01": "10.0.0.61",
        "prod-apps-02": "10.0.0.62",
        "prod-batch-01": "10.0.0.111",
    }


def test_a_node_overrides_its_pool_and_adds_to_its_labels(project):
    project.edit(
        {
            "controlplane/labels": {"a": "pool", "b": "pool"},
            "controlplane/taints": ["x:NoSchedule"],
            f"{CP1}/labels": {"b": "node"},
            f"{CP1}/taints": [],
            f"{CP1}/cores": 8,
            f"{CP1}/storage": "fast",
        }
    )
    first, second = project.spec().members[:2]
    assert (first.settings.cores, first.storage, first.settings.taints) == (8, "fast", ())
    assert first.settings.labels == {"a": "pool", "b": "node"}
    assert (second.settings.cores, second.storage) == (4, "local-lvm")
    assert [taint.key for taint in second.settings.taints] == ["x"]


@pytest.mark.parametrize("size", ["8G", "8GB", "8Gi", "8GiB", "8 GB", "8192MiB", "8gib"])
def test_every_spelling_of_gigabytes_means_gibibytes(project, size):
    assert project.edit({"controlplane/memory": size}).spec().members[0].settings.memory_mib == 8192


@pytest.mark.parametrize("suffix", ["", "/", "/api2/json", "/api2/json/"])
def test_the_url_is_reduced_to_its_origin(project, suffix):
    project.edit({"proxmox/url": f"https://pve1.example.net:8006{suffix}"})
    assert project.spec().config.proxmox.url == "https://pve1.example.net:8006"


def test_text_that_yaml_would_take_for_a_number_or_a_boolean_stays_text(project):
    project.retype("vmid: 101", "vmid: '101', mac: 02:11:22:33:44:55, labels: {v: 1.30, s: off}")
    member = project.spec().members[0]
    assert (member.settings.vmid, member.mac) == (101, "02:11:22:33:44:55")
    assert member.settings.labels == {"v": "1.30", "s": "off"}


@pytest.mark.parametrize(
    ("changes", "key", "said"),
    [
        ({f"{LINK}/vlna": 5}, "proxmox.network.cluster.vlna", "Did you mean `vlan`?"),
        ({"network/gatway": "10.0.0.1"}, "network.gatway", "Did you mean `gateway`?"),
        ({f"{CP1}/memroy": "8G"}, "controlplane.nodes.cp-1.memroy", "Did you mean `memory`?"),
        ({"controlplane/node": "pve1"}, "controlplane.node", "Did you mean `host`?"),
        ({"addons/csi": {}}, "addons.csi", "Did you mean `proxmox-csi`?"),
        ({"zzz": 1}, "zzz", "The keys here are `name`"),
        ({"proxmox/storage": GONE}, "proxmox.storage", "is missing"),
        ({"network": GONE}, "network", "is missing"),
        ({"network/cidr": "10.0.0.5/24"}, "network.cidr", "Write `10.0.0.0/24`"),
        ({"network/dns": "10.0.0.1"}, "network.dns", "must be a list"),
        ({"controlplane/memory": 8192}, "controlplane.memory", "ambiguous"),
        ({"controlplane/disk": "5GiB"}, "controlplane.disk", "at least `10GiB`"),
        ({"controlplane/cores": 0}, "controlplane.cores", "greater than or equal to 1"),
        ({"controlplane/taints": ["a=b"]}, "controlplane.taints[0]", "is not a taint"),
        ({"controlplane/labels": {"a": "b c"}}, "controlplane.labels.a", "not a label value"),
        ({"controlplane/count": 3}, "controlplane.count", "stands beside `nodes`"),
        ({"controlplane/nodes": {}}, "controlplane", "is empty"),
        ({"workers/extra": {"cores": 2}}, "workers.extra", "has no nodes"),
        ({"controlplane/image": "bse"}, "controlplane.image", "Did you mean `base`?"),
        ({f"{LINK}/vlan": 4095}, "proxmox.network.cluster.vlan", "4094"),
        ({f"{LINK}/vnet": "lan"}, "proxmox.network.cluster", "either `bridge` or `vnet`"),
        ({f"{LINK}/kubeapi_vip": GONE}, "proxmox.network.cluster.kubeapi_vip", "3 control planes"),
        ({f"{LINK}/kubeapi_vip": "10.0.1.1"}, "proxmox.network.cluster.kubeapi_vip", "not a host"),
        ({"proxmox/url": "http://pve1:8006"}, "proxmox.url", "not an https URL"),
        ({"proxmox/placement_strategy": "pack"}, "proxmox.placement_strategy", "'spread'"),
        ({"proxmox/tls_verify": "absent.pem"}, "proxmox.tls_verify", "PEM certificates"),
        ({f"{CP1}/ip": GONE}, "controlplane.nodes.cp-1.ip", "is missing"),
        ({f"{CP1}/ip": "10.0.0.255"}, "controlplane.nodes.cp-1.ip", "not a host address"),
        ({f"{CP1}/ip": "10.0.0.1"}, "controlplane.nodes.cp-1.ip", "belongs to the gateway"),
        ({f"{CP1}/ip": "10.0.0.10"}, "controlplane.nodes.cp-1.ip", "belongs to the VIP"),
        ({f"{CP2}/ip": "10.0.0.11"}, "controlplane.nodes.cp-2.ip", "duplicate address"),
        ({f"{CP2}/vmid": 101}, "controlplane.nodes.cp-2.vmid", "duplicate VMID"),
        ({f"{CP2}/vmid": 9999}, "controlplane.nodes.cp-2.vmid", "CSI volumes"),
        ({f"{CP1}/mac": "01:00:00:00:00:01"}, "controlplane.nodes.cp-1.mac", "multicast"),
        (
            {f"{CP1}/mac": "02:aa:00:00:00:01", f"{CP2}/mac": "02:AA:00:00:00:01"},
            "controlplane.nodes.cp-2.mac",
            "duplicate MAC",
        ),
        (
            {"workers/general/nodes/cp-1": {"ip": "10.0.0.99"}},
            "workers.general.nodes.cp-1",
            "duplicate name",
        ),
        ({"network/pod_cidr": "10.0.0.0/16"}, "network.pod_cidr", "overlaps `network.cidr`"),
        ({"network/service_cidr": "10.244.0.0/20"}, "network.service_cidr", "overlaps"),
        ({"network/pod_cidr": "10.244.0.0/22"}, "network.pod_cidr", "room for 4 of 6"),
        (
            ONE_NODE | {"proxmox/nodes": ["pve2"]},
            "controlplane.nodes.cp-1.host",
            "not in `proxmox.nodes`",
        ),
        ({"addons/cilium/enabled": False}, "addons.cilium.enabled", "choose with `cni`"),
        (
            {
                "addons/proxmox-csi/storage_classes": {
                    name: {"storage": "s", "default": True} for name in "ab"
                }
            },
            "addons.proxmox-csi.storage_classes.b.default",
            "the default already",
        ),
        ({"talos/patches": ["absent.yaml"]}, "talos.patches[0]", "there is no file"),
        ({"talos/patches": [[{"op": "add"}]]}, "talos.patches[0]", "JSON 6902"),
    ],
)
def test_one_mistake_gives_one_problem_with_its_place_and_remedy(project, changes, key, said):
    problem = project.edit(changes).problem()
    assert problem.key == key
    assert said in str(problem)
    assert problem.file.endswith("config.yml")
    assert problem.line > 0
    assert problem.remedy


def test_mistakes_of_every_kind_come_in_one_report_with_their_lines(project):
    project.retype("bridge: vmbr0", "bridge: vmbr0, vlna: 7").retype("memory: 8GiB", "memory: 8")
    project.retype("vmid: 102", "vmid: 101").retype("  storage:", "  region: again\n  storage:")
    project.retype("ip: 10.0.0.23", "ip: 10.0.0.22").pin({"kubernetes": "v1.37.0"})
    lines = project.config_file.read_text().splitlines()
    *in_config, in_versions = project.problems()
    assert [(problem.key, lines[problem.line - 1].strip()[:9]) for problem in in_config] == [
        ("proxmox.region", "region: a"),
        ("proxmox.network.cluster.vlna", "cluster: "),
        ("controlplane.memory", "memory: 8"),
        ("controlplane.nodes.cp-2.vmid", "cp-2: {ho"),
        ("workers.general.nodes.worker-3.ip", "worker-3:"),
    ]
    assert (in_versions.key, in_versions.line) == ("kubernetes", 2)


def test_a_misspelt_required_key_is_not_also_called_missing(project):
    assert project.retype("  storage:", "  storge:").problem().remedy == "Did you mean `storage`?"


@pytest.mark.parametrize(
    "line",
    [
        "token_secret: hunter2",
        "password: hunter2",
        "region: [hunter2",
        "cidata_storage: {a: hunter2}",
    ],
)
def test_a_secret_put_in_the_config_is_not_echoed(project, line):
    project.retype("  region: cluster-1", f"  {line}").retype("https://", "https://me:hunter2@")
    assert "hunter2" not in "".join(map(str, project.problems()))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"", "is not one mapping"),
        (b"- a\n", "is not one mapping"),
        (b"a: 1\n---\nb: 2\n", "is not one mapping"),
        (b"a:\n\tb: 1\n", "not tabs"),
        (b"a:\xc2\xa01\nb: 2\n", "non-breaking spaces on line 1"),
        (b"a: \xff\xfd\n", "UTF-8"),
        (b"a: &a [*a]\n", "expands without end"),
        (b"a: !!python/name:os.system x\n", "YAML tag"),
    ],
)
def test_a_file_that_is_no_config_gives_one_problem(project, text, said):
    project.config_file.write_bytes(text)
    assert said in str(project.problem())


def test_merge_keys_fill_in_what_a_mapping_does_not_say(project):
    project.retype("cp-1: {", "cp-1: &first {cores: 9, ").retype("cp-2: {", "cp-2: {<<: *first, ")
    second = project.spec().members[1].settings
    assert (second.cores, second.vmid) == (9, 102)


def test_only_the_certificates_of_a_ca_file_are_kept(project):
    ca = KeyPair.authority("PVE")
    (project.folder / "ca.pem").write_bytes(ca.key_pem + ca.certificate_pem)
    spec = project.edit({"proxmox/tls_verify": "ca.pem"}).spec()
    assert spec.proxmox_ca == ca.certificate_pem.decode()


@pytest.mark.parametrize("example", sorted((ROOT / "config/examples").glob("*.yml")), ids=str)
def test_every_example_plans_without_a_surprise(tmp_path, example):
    project = Project(tmp_path)
    project.config_file = example
    on_one_host = example.stem in ("homelab", "airgapped")
    expected = (
        ("when that host goes down.", "all of its memory at all times.") if on_one_host else ()
    )
    if example.stem == "airgapped":
        # The pinned Calico is noisy under SecureBoot.
        expected += ("The network works all the same.",)
    assert [each for each in project.plan().warnings if not each.message.endswith(expected)] == []
