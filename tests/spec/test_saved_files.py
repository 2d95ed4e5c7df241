"""Files as people save and type them, YAML's traps, and the limits."""

import re

import pytest

MAC = "vmid: 101, mac: {},"

SAME_PLAN = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "no last newline": str.rstrip,
    "document markers": lambda text: f"---\n{text}...\n---\n",
    "quoted numbers": lambda text: re.sub(r"(?<=: )([0-9.]+)(?=[,}\n])", r'"\1"', text),
    "no v": lambda text: text.replace(": v1.", ": 1."),
    "8 GB": lambda text: text.replace("GiB", " GB"),
    "trailing slash": lambda text: text.replace(":8006", ":8006/"),
    "/api2/json": lambda text: text.replace(":8006", ":8006/api2/json/"),
    "the browser's URL": lambda text: text.replace(":8006", ":8006/#v1:0:18:4"),
    "a tab after a colon": lambda text: text.replace("cores: ", "cores:\t"),
    "anchors and merge keys": lambda text: (
        "x-size: &size {cores: 4, disk: 10GiB}\n" + text.replace("cores: 4", "<<: *size")
    ),
}


def essence(plan):
    return plan.spec.config, plan.spec.versions, [node.record for node in plan.nodes]


@pytest.mark.parametrize("form", SAME_PLAN)
def test_the_same_files_in_another_form_give_the_same_plan(project, form):
    expected, files = essence(project.plan()), (project.config_file, project.versions_file)
    before = [file.read_bytes() for file in files]
    for file in files:
        saved = SAME_PLAN[form](file.read_text())
        file.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert [file.read_bytes() for file in files] != before
    assert essence(project.plan()) == expected


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("bc:24:11:0a:0b:0c", "BC:24:11:0A:0B:0C"),
        ("BC-24-11-0A-0B-0C", "BC:24:11:0A:0B:0C"),
        ("12:34:56:12:34:56", "12:34:56:12:34:56"),
    ],
)
def test_a_mac_is_read_in_either_case_and_never_as_a_number(project, written, meant):
    assert project.retype("vmid: 101,", MAC.format(written)).plan().nodes[0].record.mac == meant


def test_off_is_a_switch_or_a_name_as_the_key_needs(project):
    config = project.retype("region: cluster-1", "region: off\n  tls_verify: off").spec().config
    assert (config.proxmox.region, config.proxmox.tls_verify) == ("off", False)


def test_a_version_that_looks_like_a_float_is_named_as_written(project):
    text = re.sub("kubernetes: .*", "kubernetes: 1.30", project.versions_file.read_text())
    project.versions_file.write_text(text)
    assert "kubernetes: '1.30' is not a full version" in str(project.problem())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"\tregion: a", "indented with a tab"),
        ("  # caf\xe9".encode("cp1252"), "Save the file as UTF-8"),
        (b"```", "from Markdown"),
        (b"  # \x1b[0m", "control character"),
    ],
)
def test_a_line_that_cannot_be_read_is_named(project, line, said):
    project.config_file.write_bytes(b"name: prod\nproxmox:\n" + line + b"\n")
    problem = project.problem()
    assert (problem.line, said in problem.remedy) == (3, True)


def nine_levels(template):
    levels = (template.format(n, ", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 10))
    return "\n".join(["a0: &a0 {k: v}", *levels])


BOMBS = {
    "lists": nine_levels("a{0}: &a{0} [{1}]"),
    "merges": nine_levels("a{0}: &a{0} {{<<: [{1}]}}"),
    "one long text": f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 100}]",
    "one wide mapping": f"a: &a {dict.fromkeys(range(3000))}\nb: {{<<: [{'*a, ' * 999}]}}",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_an_alias_bomb_is_refused(project, bomb):
    project.config_file.write_text(BOMBS[bomb])
    assert "expands without end" in project.problem().message


@pytest.mark.parametrize("level", ["[", "- "])
def test_bottomless_nesting_is_refused(project, level):
    project.config_file.write_text(level * 500_000)
    assert "depth" in project.problem().message


def test_a_file_may_have_one_mebibyte_and_no_more(project):
    project.config_file.write_text(f"{project.config_file.read_text()}#".ljust(1 << 20))
    assert len(project.spec().members) == 6
    project.config_file.write_text(f"{project.config_file.read_text()} ")
    assert "larger than 1 MiB" in project.problem().message


def test_a_cluster_may_have_500_nodes_and_no_more(project):
    pools = {f"workers/pool{number}/count": "49" for number in range(10)}
    project.edit(pools | {"network/cidr": "10.0.0.0/20", "network/pod_cidr": "10.128.0.0/9"})
    assert len(project.edit({"workers/last/count": 4}).spec().members) == 500
    assert "has 501 nodes" in project.edit({"workers/last/count": 5}).problem().message
