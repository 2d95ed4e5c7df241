import pytest

from cluster.sandbox.hardware import Image
from tests.sandbox.proxmox_site import EMPTY_SCHEMATIC, FACTORY, image_url, running_site

pytestmark = pytest.mark.sandbox

AGENT, ISCSI, UTIL = (
    f"siderolabs/{name}" for name in ("qemu-guest-agent", "iscsi-tools", "util-linux-tools")
)


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path) as site:
        yield site


def post(site, customization):
    return site.session.post(f"{FACTORY}/schematics", json={"customization": customization})


def schematic_id(site, *extensions):
    response = post(site, {"systemExtensions": {"officialExtensions": extensions}})
    assert response.status_code == 201
    return response.json()["id"]


@pytest.mark.parametrize(
    ("extensions", "published"),
    [
        ([], EMPTY_SCHEMATIC),
        ([AGENT], "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"),
        ([ISCSI, AGENT, UTIL], "88d1f7a5"),
        ([ISCSI, UTIL, AGENT], "e187c9b9"),
    ],
)
def test_ids_are_those_of_the_real_factory(site, extensions, published):
    assert schematic_id(site, *extensions).startswith(published)


def test_fields_are_written_in_the_factorys_order_and_style(site):
    given = {"meta": [{"value": "1", "key": 10}], "extraKernelArgs": ["-quiet", "a: b"]}
    assert post(site, given).json()["schematic"].splitlines() == [
        "customization:",
        "    extraKernelArgs:",
        "        - -quiet",
        "        - 'a: b'",
        "    meta:",
        "        - key: 10",
        '          value: "1"',
    ]


@pytest.mark.parametrize("customization", [{"system_extensions": {}}, {"extraKernelArgs": "a"}])
def test_a_malformed_schematic_is_refused(site, customization):
    assert post(site, customization).status_code == 400


def test_an_image_exists_only_once_its_schematic_was_posted(site):
    known = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
    url = image_url(schematic=known)
    assert site.session.head(url).status_code == 404
    assert site.factory.image(url) is None

    schematic_id(site, AGENT)

    assert site.session.head(url).status_code == site.session.get(url).status_code == 200
    assert site.factory.image(url) == Image(known, "v1.13.9", "nocloud", (AGENT,))


def test_extension_names_are_checked_only_when_an_image_is_built(site):
    url = image_url(schematic=schematic_id(site, "siderolabs/qemu-guest-agnet"))
    response = site.session.get(url)
    assert response.status_code == 400
    assert "qemu-guest-agnet" in response.text
    assert site.factory.image(url) is None


@pytest.mark.parametrize(
    "url",
    [
        image_url(file="nocloud-amd64.vdi"),
        image_url(version="latest"),
        image_url().replace("factory.talos.dev", "example.net"),
    ],
)
def test_other_urls_hold_no_image(site, url):
    assert site.factory.image(url) is None
