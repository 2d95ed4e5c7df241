from dataclasses import replace

import pytest

CSI_OFF = {"addons/proxmox-csi/enabled": False}


@pytest.mark.parametrize(("version", "step"), [("1.22.0", "1.21"), ("1.18.3", "1.19")])
def test_cilium_cannot_skip_a_minor(project, built, version, step):
    problem = project.pin({"charts/cilium": version}).problem(built)
    assert f"from 1.20.0 to {version}" in problem.message
    assert f"latest {step}" in problem.remedy


@pytest.mark.parametrize("version", ["1.20.4", "1.21.0", "1.19.6"])
def test_cilium_can_move_by_one(project, built, version):
    assert project.pin({"charts/cilium": version}).plan(built).warnings == ()


def test_csi_goes_off_only_when_it_is_known_to_have_no_volumes(project, built):
    project.edit(CSI_OFF)
    in_use = replace(built, volumes={"csi.proxmox.sinextra.dev": ("shop/db",)})
    assert "it has volumes: shop/db" in project.problem(in_use).message
    assert "does not say" in project.problem(built).message
    assert project.plan(replace(built, volumes={"nfs.csi.k8s.io": ("a/b",)})).warnings == ()


def test_a_storage_class_cannot_change_under_its_volumes(project, built):
    changed = {"proxmox": {"storage": "local-lvm", "fstype": "xfs"}}
    problem = project.edit({"addons/proxmox-csi/storage_classes": changed}).problem(built)
    assert "from ext4 to xfs" in problem.message
