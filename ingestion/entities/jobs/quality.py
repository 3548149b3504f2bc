"""A record's quality is the share of its type's attributes that hold a valid value."""

from typing import Any

import orjson
import polars as pl

from core.jobs.work import Work
from core.tables.constants import KEY
from ingestion.entities.engine.records import sql
from ingestion.entities.engine.validation import AttributeRules
from ingestion.entities.jobs.key_ranges import KeyRange, plan_key_ranges


def plan_quality(work: Work, entity_type: str | None) -> None:
    plan_key_ranges(work, score_quality, entity_type)


def score_quality(work: Work, **bounds: Any) -> None:
    key_range = KeyRange(**bounds)
    attributes = list(key_range.lock_shared().attributes.all())
    records = key_range.read_records([attribute.name for attribute in attributes])
    rules = AttributeRules(attributes)
    reason_columns = []
    for attribute in attributes:
        cells = records[attribute.name]
        missing = pl.lit("Missing, and required." if attribute.required else "Missing.")
        reason = pl.when(cells.is_null()).then(missing).otherwise(rules.validate_stored(attribute, cells))
        reason_columns.append(f"{attribute.name}: " + reason)
    reasons = pl.concat_list(reason_columns).list.drop_nulls()
    scores = records.select(key=KEY, reasons=reasons).with_columns(
        quality=(1 - pl.col("reasons").list.len() / len(attributes)).round(3)
    )
    by_key = orjson.dumps({key: (quality, reasons) for key, reasons, quality in scores.iter_rows()}).decode()
    work.count(ok=scores.height, changed=sql.execute("set_quality", scores=by_key, **bounds))
