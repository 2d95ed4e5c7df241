import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cluster.spec.freeform import as_helm_reads, to_yaml
from cluster.spec.problems import Refused
from cluster.spec.source import parse_source
from tests.support import GONE, ROOT, Project


def paths(tree, prefix=""):
    for key, value in tree.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from paths(value, f"{prefix}{key}/")


KEYS = [
    *paths(yaml.safe_load((ROOT / "config/config.yml").read_text())),
    *("talos/patches", "addons/proxmox-csi/storage_classes", "controlplane/count", "timeouts/boot"),
]
TEXT = st.one_of(
    st.sampled_from(["off", "1.30", "0o17", "1e3", "0644", "y", "null", "~", "12:30", "a: b\n- c"]),
    st.text(st.characters(codec="utf-8"), max_size=12),
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(KEYS), value=JUNK | st.just(GONE))
def test_any_value_anywhere_gives_a_plan_or_a_report(tmp_path, key, value):
    project = Project(tmp_path).edit({key: None})
    try:
        outcome = project.edit({key: value}).plan().nodes
    except Refused as refusal:
        outcome = [problem.file and problem.line and problem.remedy for problem in refusal.problems]
    assert outcome
    assert all(outcome)


@given(text=TEXT)
def test_text_that_we_write_is_read_back_as_the_same_text(text):
    written = parse_source(to_yaml({"key": text}), "test").documents[0]
    assert as_helm_reads(written) == {"key": text}


def test_unquoted_scalars_are_typed_for_helm_and_left_as_written_for_talos():
    scalars = ["off", "true", "0o644", "010", "12", "0.5", "1.30", "12:30", "'12'"]
    text = "".join(f"- {scalar}\n" for scalar in scalars)
    tree = parse_source(text, "test").documents[0]
    assert as_helm_reads(tree) == [False, True, 420, 8, 12, 0.5, "1.30", "12:30", "12"]
    assert to_yaml(tree) == text
