"""Saving and restoring the real etcd's data, with etcd's own tools."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path


class SnapshotError(Exception):
    pass


async def save(etcd_url: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "snapshot")
        await _run("etcdctl", f"--endpoints={etcd_url}", "snapshot", "save", str(file))
        return file.read_bytes()


async def restore(snapshot: bytes, data_folder: Path, check_hash: bool) -> None:
    with tempfile.NamedTemporaryFile() as file:
        file.write(snapshot)
        file.flush()
        await _run(
            *(shutil.which("etcdutl") or "etcdctl", "snapshot", "restore", file.name),
            *(f"--data-dir={data_folder}", f"--skip-hash-check={not check_hash}"),
        )


async def _run(program: str, *arguments: str) -> None:
    if (path := shutil.which(program)) is None:
        raise SnapshotError(f"the sandbox needs {program} for snapshots")
    result = await asyncio.to_thread(
        subprocess.run, [path, *arguments], env={}, capture_output=True, text=True
    )
    if result.returncode:
        lines = result.stderr.strip().splitlines() or [""]
        said = next((line for line in lines if line.startswith(("Error", "panic"))), lines[-1])
        raise SnapshotError(said.removeprefix("Error: "))
