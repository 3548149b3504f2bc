from typing import Any

import orjson

from core.jobs.work import Work
from core.tables.constants import KEY
from ingestion.entities.engine.records import build_label, sql
from ingestion.entities.jobs.key_ranges import KeyRange, plan_key_ranges


def plan_labels(work: Work, entity_type: str | None) -> None:
    plan_key_ranges(work, rebuild_labels, entity_type)


def rebuild_labels(work: Work, **bounds: Any) -> None:
    key_range = KeyRange(**bounds)
    entity_type = key_range.lock_shared()
    names = [attribute.name for attribute in entity_type.attributes.all()]
    labels = key_range.read_records(names).select(
        key=KEY, label=build_label(entity_type.label, key_range.source, names)
    )
    by_key = orjson.dumps(dict(labels.iter_rows())).decode()
    work.count(ok=labels.height, changed=sql.execute("set_labels", labels=by_key, **bounds))
