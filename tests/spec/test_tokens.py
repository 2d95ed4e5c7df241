import pytest

from cluster.preflight.prepare import load
from cluster.spec.addons import Addons
from cluster.spec.problems import Refused
from cluster.spec.tokens import parse_token, parse_tokens
from tests.support import TOKENS

GOOD = {key: token.reveal() for key, token in TOKENS.items()}


def test_a_token_splits_into_id_and_secret_and_hides_the_secret():
    token = parse_token("me@example.net@ldap!ci=1234-abcd\n", "proxmoxToken")
    assert (token.id, token.secret) == ("me@example.net@ldap!ci", "1234-abcd")
    assert "1234" not in repr(token)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "is not set"),
        ("", "is not set"),
        ("a@pve!b=CHANGE-ME", "placeholder"),
        ("hunter2", "not of the form"),
        ("a@pve=hunter2", "not of the form"),
        ("a@pve!b=", "not of the form"),
        ("a@pve!b=hunter2\r\nX-Other: 1", "not of the form"),
        ("PVEAPIToken=a@pve!b=hunter2", "not of the form"),
    ],
)
def test_a_bad_token_is_refused_without_being_quoted(text, said):
    with pytest.raises(Refused, match=said) as refusal:
        parse_token(text, "ccmToken")
    assert "pulumi config set --secret ccmToken" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_all_missing_tokens_are_named_at_once():
    with pytest.raises(Refused) as refusal:
        parse_tokens({}, Addons())
    assert [problem.key for problem in refusal.value.problems] == list(GOOD)


def test_an_add_on_that_is_off_needs_no_token():
    addons = Addons.model_validate({"proxmox-csi": {"enabled": False}})
    assert set(parse_tokens(GOOD | {"csiToken": None}, addons)) == {"proxmoxToken", "ccmToken"}


def test_the_token_that_manages_vms_may_not_enter_the_cluster():
    with pytest.raises(Refused, match="never enter the cluster"):
        parse_tokens(GOOD | {"csiToken": GOOD["proxmoxToken"]}, Addons())


def test_the_environment_stands_in_for_a_missing_proxmox_token_only(project, monkeypatch):
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", "env@pve!api=secret")

    def used(settings):
        return load(project.config_file, project.versions_file, settings)[1]["proxmoxToken"].id

    assert used(GOOD | {"proxmoxToken": None}) == "env@pve!api"
    assert used(GOOD) == "proxmoxToken@pve!api"
