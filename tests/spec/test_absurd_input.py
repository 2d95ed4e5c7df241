"""Whatever is typed at any key, the answer is a plan or a report, and holds no pasted secret."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cluster.cli.check import summary
from cluster.render.addons import releases
from cluster.render.vm import vm_arguments
from cluster.spec.keys import config_keys, versions_keys
from cluster.spec.problems import Refused
from cluster.spec.source import read_source
from tests.support import TOKENS, Project

SECRET = "planted0secret"
PLACE = "PLACEHOLDER"
PLACES = {
    "<add-on>": "cilium",
    "<pool>": "controlplane",
    "<node>": "controlplane.nodes.cp-1",
    "<name>": "one",
}
FILE_KEYS = {
    "talos/patches": [PLACE],
    "controlplane/patches": [PLACE],
    "controlplane/nodes/cp-1/patches": [PLACE],
    "talos/trusted_roots": [PLACE],
    "proxmox/tls_verify": PLACE,
    "addons/manifests": [PLACE],
    "addons/mirror": PLACE,
    "addons/cilium/source": PLACE,
    "addons/releases": {"own": {"version": "1.0.0", "source": PLACE}},
}
NO_FILES = {
    "nul": "a\0b",
    "long-name": "n" * 300,
    "long-path": "n/" * 3000,
    "below-a-file": "config.yml/x",
    "pipe": "pipe",
    "loop": "loop",
    "yaml": f"machine: {{token: {SECRET}}}",
    "json": json.dumps({"machine": {"token": SECRET}}),
    "json-6902": json.dumps([{"op": "add", "value": SECRET}]),
    "ends-like-a-file": f"machine: {{token: {SECRET}}} # a.yaml",
    "token": f"abcdef.{SECRET}",
    "pem": f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n",
}
NUMBERS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "-", "0", "0x", "1.", "v1.13.", "10.0.0.0/", "https://a:"]),
    st.sampled_from([10, 20, 190, 400, 5000]).map(lambda digits: "7" * digits),
    st.sampled_from(["", "", "GiB", "h", ".0.0"]),
)
ABSURD = NUMBERS | st.sampled_from([*map(json.dumps, NO_FILES.values()), '""', ".inf", "1e999"])
SHAPES = ["{}", "{}", "[{}]", "{{one: {}}}"]


def slashed(key):
    for place, name in PLACES.items():
        key = key.replace(place, name)
    return key.replace(".", "/")


def holding(key, value):
    """Return the edit that puts the value at a key of the reference, which may be in a list."""
    outer, _, inner = slashed(key).partition("[]/")
    return {outer: [{inner: value}] if inner else value}


def outcome(project, file, text):
    """Type the text at the placeholder, and return the report, or nothing if there is a plan."""
    file.write_text(file.read_text().replace(PLACE, text))
    try:
        plan = project.plan()
    except Refused as refusal:
        return str(refusal)
    arguments = [vm_arguments(plan, node) for node in plan.nodes]
    values = [release.values for release in releases(plan, TOKENS)]
    # Pulumi takes every number as a float.
    rendered = json.dumps([summary(plan), arguments, values, plan.spec.addon_files.manifests])
    json.dumps(json.loads(rendered, parse_int=float), allow_nan=False)
    return ""


@pytest.mark.parametrize("key", FILE_KEYS)
def test_what_names_no_file_is_refused_and_never_echoed(tmp_path, key):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for case, name in NO_FILES.items():
        project = Project(tmp_path).edit({key: FILE_KEYS[key]})
        said = outcome(project, project.config_file, json.dumps(name))
        assert key.rpartition("/")[2] in said, case
        assert SECRET not in said, case
        assert len(said) < 1000, case


def test_a_quoted_patch_is_told_from_a_misspelt_file(project):
    quoted, misspelt = project.edit({"talos/patches": ["a: b", "gone.yaml"]}).problems()
    assert "remove its quotes" in quoted.remedy
    assert "'gone.yaml'" in misspelt.message


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(sorted(config_keys())), shape=st.sampled_from(SHAPES), text=ABSURD)
def test_nothing_at_any_key_of_the_config_ends_in_a_traceback(tmp_path, key, shape, text):
    project = Project(tmp_path).edit(holding(key, PLACE))
    assert "Value error" not in outcome(project, project.config_file, shape.format(text))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(sorted(versions_keys())), shape=st.sampled_from(SHAPES), text=ABSURD)
def test_nothing_at_any_key_of_the_versions_ends_in_a_traceback(tmp_path, key, shape, text):
    project = Project(tmp_path).pin(holding(key, PLACE))
    assert "Value error" not in outcome(project, project.versions_file, shape.format(text))


@pytest.mark.parametrize(
    ("key", "unit"),
    [
        ("controlplane/memory", "GiB"),
        ("controlplane/disk", "GiB"),
        ("controlplane/start_order", ""),
        ("proxmox/reserved_memory", "TiB"),
        ("timeouts/boot", "h"),
    ],
)
def test_a_huge_number_is_refused(project, key, unit):
    said = outcome(project.edit({key: PLACE}), project.config_file, "9" * 400 + unit)
    assert "far too large" in said


def test_a_number_that_no_float_holds_stays_text(project):
    data = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "a"},
        "data": {"k": PLACE},
    }
    project.edit({"addons/manifests": [data]}).retype(PLACE, "1" * 5000)
    assert project.spec().addon_files.manifests[0]["data"] == {"k": "1" * 5000}


def test_a_stack_setting_with_a_nul_names_no_file(tmp_path):
    with pytest.raises(Refused, match="cannot be a file's name"):
        read_source(tmp_path / "a\0b")


def test_a_mapping_in_place_of_a_required_list_is_reported(project):
    assert project.edit({"proxmox/url": {"one": "https://pve1"}}).problem().key == "proxmox.url"
