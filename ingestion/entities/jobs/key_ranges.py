"""Splitting a recomputation into chunks, each a range of one source's keys."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl
from django.conf import settings

from core.db.locks import try_acquire_lock
from core.jobs.work import Postponed, Work
from ingestion.entities.engine.records import build_record_frame, sql
from ingestion.entities.kinds import get_active_loads
from ingestion.entities.models import Assertion, EntityType, Record, RecordSource, get_entity_type


@dataclass(frozen=True)
class KeyRange:
    entity_type: int
    source: str
    after: str
    # None in a source's last range, so that the ranges cover every possible key.
    through: str | None

    @property
    def parameters(self) -> dict[str, Any]:
        return asdict(self)

    def lock_shared(self) -> EntityType:
        """Block loads of this source until the chunk commits. Raises `Postponed` if one is running."""
        if not try_acquire_lock(self.source, namespace=self.entity_type, shared=True):
            raise Postponed(f"Waiting for a load of {self.source}")
        return EntityType.objects.get(pk=self.entity_type)

    def read_records(self, attribute_names: list[str]) -> pl.DataFrame:
        return build_record_frame(sql.fetch_all("range_attributes", **self.parameters), attribute_names)


def plan_key_ranges(
    work: Work, step: Callable[..., None], entity_type: str | None, rows: type[Record | Assertion] = Record
) -> None:
    """Queue `step(work, **key_range)` for each range. Raises `Postponed` while an earlier load is active."""
    # An assertion may point at a record of any type.
    loads = get_active_loads(entity_type if rows is Record else None)
    if load := loads.filter(queued_at__lt=work.job.queued_at).first():
        raise Postponed(f"Waiting for job {load.pk}", seconds=1)
    sources = get_entity_type(entity_type).sources.all() if entity_type else RecordSource.objects.all()
    work.then(step, [key_range.parameters for source in sources for key_range in _iter_key_ranges(source, rows)])


def _iter_key_ranges(source: RecordSource, rows: type[Record | Assertion]) -> Iterator[KeyRange]:
    field = "key" if rows is Record else "from_key"
    keys = rows.objects.filter(entity_type=source.entity_type_id, source=source.name).order_by(field)
    size = settings.REFDESK_CHUNK_ROWS
    after: str | None = ""
    while after is not None:
        through = next(
            iter(keys.filter(**{f"{field}__gt": after}).values_list(field, flat=True)[size - 1 : size]), None
        )
        yield KeyRange(source.entity_type_id, source.name, after, through)
        after = through
