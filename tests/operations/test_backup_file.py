import contextlib
import gzip
import hashlib
import io
import json
import tarfile

import pytest

from cluster.operations.backup_file import Manifest, read_backup, write_backup
from cluster.spec.problems import Refused

DATABASE = bytes(range(256)) * 4
MEMBERS = {
    "etcd.snapshot": DATABASE + hashlib.sha256(DATABASE).digest(),
    "state.json": b'{"version": 3}',
    "stack.yaml": b"",
}
FORMAT_1 = {
    "format": 1,
    "created": "2026-12-01T03:00:00Z",
    "cluster": "prod",
    "cluster_id": "0123456789ab",
    "stack": "prod",
    "talos": "v1.13.9",
    "kubernetes": "v1.35.2",
}


def packed(members=MEMBERS, summed=None, **fields):
    """As the manual describes it, without our writer."""
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in (summed or members).items()}
    manifest = json.dumps(FORMAT_1 | {"sha256": sums} | fields).encode()
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in ({"manifest.json": manifest} | members).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(stream.getvalue(), mtime=0)


def read(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with read_backup(tmp_path / "file") as backup:
        return backup.manifest, {file.name: file.read_bytes() for file in backup.folder.iterdir()}


def test_format_1_opens_and_only_its_known_members_are_unpacked(tmp_path):
    manifest, found = read(tmp_path, packed(MEMBERS | {"../escaped": b"x"}, later="field"))
    assert manifest.cluster_id == "0123456789ab"
    assert found.keys() == {"manifest.json", *MEMBERS}


def test_what_is_written_is_private_and_reads_back(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name, data in MEMBERS.items():
        (parts / name).write_bytes(data)
    write_backup(tmp_path / "backup", Manifest.model_validate(FORMAT_1), parts)
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    assert read(tmp_path, (tmp_path / "backup").read_bytes())[1].items() >= MEMBERS.items()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "no backup"),
        (b"name: prod\n", "no backup"),
        (gzip.compress(b"name: prod\n"), "does not unpack"),
        (packed()[:-4], "does not unpack"),
        (packed(format=2), "a newer talos-proxmox"),
        (packed(format="one"), "no valid manifest.json"),
        (packed(MEMBERS | {"state.json": b"{}"}, summed=MEMBERS), "state.json does not match"),
        (packed({"state.json": b"{}"}), "etcd.snapshot does not match"),
        (packed(MEMBERS | {"etcd.snapshot": bytes(1056)}), "snapshot does not match its checksum"),
        (MEMBERS["etcd.snapshot"][:-1], "cut short"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused(tmp_path, content, said):
    with pytest.raises(Refused, match=said):
        read(tmp_path, content)


def test_no_flipped_byte_passes_with_other_contents(tmp_path):
    sound = packed()
    expected = read(tmp_path, sound)
    for index in range(0, len(sound), 7):
        flipped = sound[:index] + bytes([sound[index] ^ 0x10]) + sound[index + 1 :]
        with contextlib.suppress(Refused):
            assert read(tmp_path, flipped) == expected
