"""Every YAML example in the manual loads, as part of the reference build."""

import re
import shutil
import textwrap

import pytest
import yaml

from cluster.spec.config import Config
from cluster.spec.versions import Versions
from tests.addons import thing
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}": textwrap.dedent(found[1])
    for page in PAGES
    for text in [page.read_text()]
    for found in re.finditer(r"```ya?ml\n(.*?)```", text, re.DOTALL)
}
COUNTED = {"controlplane": {"count": 3}, "workers": {"general": {"count": 3, "memory": "16GiB"}}}


def merged(base, example):
    if not (isinstance(base, dict) and isinstance(example, dict)):
        return example
    own = {key: merged(base.get(key), value) for key, value in example.items()}
    if "nodes" in example and "count" in base:
        return own
    return own if example.keys() & {"bridge", "vnet", "sdn"} else base | own


def is_versions(example):
    return example.keys() <= Versions.by_key().keys() and not isinstance(example.get("talos"), dict)


@pytest.mark.parametrize("place", EXAMPLES)
def test_the_example_loads(project, place):
    shutil.copytree(ROOT / "config/examples", project.folder, dirs_exist_ok=True)
    # Stands for a file of the reader's own.
    for name in re.findall(r"manifests/[\w.-]+", EXAMPLES[place]):
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(yaml.safe_dump(thing("Namespace", "theirs")))
    config = yaml.safe_load(project.config_file.read_text()) | COUNTED
    del config["network"]["gateway"]
    for example in yaml.safe_load_all(EXAMPLES[place]):
        if is_versions(example):
            project.pin(merged(yaml.safe_load(project.versions_file.read_text()), example))
        elif example.keys() & Config.by_key().keys():
            config = merged(config, example)
        else:
            config = merged(config, {"talos": {"patches": [example]}})
    project.config_file.write_text(yaml.safe_dump(config, sort_keys=False))
    assert project.spec().members
