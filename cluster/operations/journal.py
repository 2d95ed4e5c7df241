"""A note of how far a recipe got, where the site alone cannot tell a rerun."""

from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from cluster.clients.private import write_private
from cluster.operations.actions.snapshots import FOLDER, backup_folder
from cluster.plan.records import ClusterRecord


class Journal(BaseModel):
    file_name: ClassVar[str]

    @classmethod
    def read(cls, record: ClusterRecord) -> Self:
        """Read the journal, or return a blank one if there is none. This makes no folder."""
        try:
            file = next(FOLDER.glob(f"*-{record.id}/{cls.file_name}"))
            return cls.model_validate_json(file.read_bytes())
        except (StopIteration, ValidationError):
            return cls()

    def write(self, record: ClusterRecord) -> None:
        write_private(backup_folder(record) / self.file_name, self.model_dump_json())

    def discard(self, record: ClusterRecord) -> None:
        (backup_folder(record) / self.file_name).unlink(missing_ok=True)
