"""Stores the engine's arrays in PostgreSQL between steps, in the NumPy and Arrow formats. Nothing is pickled."""

import dataclasses
import io
from typing import Any, get_type_hints

import numpy as np
import polars as pl
from django.db.models import QuerySet
from scipy import sparse

from core.db.sql import Statements, load_statement, open_raw_cursor
from core.errors import Refused
from ingestion.matching.models import Artifact

sql = Statements("ingestion.matching")


class ArtifactStore:
    """One type's artifacts. Each is a data frame, a sparse matrix, or a dataclass of arrays, series and scalars."""

    def __init__(self, entity_type_id: int) -> None:
        self.entity_type_id = entity_type_id

    def save(self, name: str, value: Any) -> None:
        sql.execute("save_artifact", entity_type=self.entity_type_id, name=name, data=_encode_artifact(value))

    def load[T](self, name: str, artifact_class: type[T]) -> T:
        """Raise `Refused` if there is no artifact `name`."""
        with open_raw_cursor() as cursor:
            parameters = {"entity_type": self.entity_type_id, "name": name}
            row = cursor.execute(load_statement(sql.package, "load_artifact"), parameters, binary=True).fetchone()
        if row is None:
            raise Refused(f"The matching artifact {name!r} does not exist. Start a new `match_run` job.")
        artifact: T = _decode_artifact(row[0], artifact_class)
        return artifact

    def list_names(self, prefix: str) -> list[str]:
        return list(self._filter_by_prefix(prefix).order_by("name").values_list("name", flat=True))

    def delete_prefix(self, prefix: str) -> None:
        self._filter_by_prefix(prefix).delete()

    def _filter_by_prefix(self, prefix: str) -> QuerySet[Artifact]:
        return Artifact.objects.filter(entity_type=self.entity_type_id, name__startswith=prefix)


def _encode_artifact(value: Any) -> bytes:
    file = io.BytesIO()
    if isinstance(value, pl.DataFrame):
        value.write_ipc(file, compression="lz4")
    elif isinstance(value, sparse.csr_array):
        sparse.save_npz(file, value, compressed=False)
    else:
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        for name, member in members.items():
            if isinstance(member, pl.Series):
                members[name] = np.frombuffer(_encode_artifact(member.to_frame()), np.uint8)
        np.savez(file, **members)
    return file.getvalue()


def _decode_artifact(data: bytes, artifact_class: Any) -> Any:
    if artifact_class is pl.DataFrame:
        return pl.read_ipc(data)
    if artifact_class is sparse.csr_array:
        return sparse.load_npz(io.BytesIO(data))
    members, hints = dict(np.load(io.BytesIO(data))), get_type_hints(artifact_class)
    for name, member in members.items():
        if hints[name] is pl.Series:
            members[name] = pl.read_ipc(member.tobytes()).to_series()
        elif member.ndim == 0:
            members[name] = hints[name](member.item())
    return artifact_class(**members)
