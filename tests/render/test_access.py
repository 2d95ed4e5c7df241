from cluster.render.access import Scope, accounts, scope_of


def granted(account):
    return {(path, name) for g in account.grants for path in g.paths for name in g.privileges}


def test_storage_rights_cover_what_the_config_uses_and_no_more(project):
    project.edit(
        {
            "workers/general/storage": "fast",
            "addons/proxmox-csi/storage_classes/ceph": {"storage": "rbd"},
        }
    )
    pulumi, _, csi = accounts(scope_of(project.spec()))

    def holding(account, privilege):
        return sorted(path for path, name in granted(account) if name == privilege)

    assert holding(pulumi, "Datastore.AllocateSpace") == ["/storage/fast", "/storage/local-lvm"]
    assert holding(pulumi, "Datastore.Allocate") == ["/storage/local"]
    assert holding(csi, "Datastore.Allocate") == ["/storage/local-lvm", "/storage/rbd"]


def test_the_tokens_inside_the_cluster_cannot_make_stop_or_delete_a_vm():
    _, ccm, csi = accounts(Scope())
    assert all(name.endswith(".Audit") for _, name in granted(ccm))
    assert {name for _, name in granted(csi) if name.startswith("VM.")} == {
        "VM.Audit",
        "VM.Config.Disk",
    }


def test_clusters_share_no_user_and_no_role():
    def names(cluster):
        made = accounts(Scope(cluster))
        return {each.user for each in made} | {g.role for each in made for g in each.grants}

    assert not names("prod") & (names("lab") | names("prod-csi"))
