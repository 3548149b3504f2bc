from collections.abc import Iterable
from typing import Any

from core.jobs.work import Work
from ingestion.entities.engine.records import sql
from ingestion.entities.models import Record, get_entity_type


def remove_source(work: Work, entity_type: str, source: str) -> None:
    definition = get_entity_type(entity_type)
    scope = {"entity_type": definition.pk, "source": source}
    definition.lock_source(source)
    [(assertion_count,)] = sql.fetch_all("delete_source_assertions", **scope)
    # Django's own cascade would hold every record in memory. This is one statement for each table that refers to them.
    fields: Iterable[Any] = Record._meta.get_fields(include_hidden=True)
    relations = [field for field in fields if field.auto_created and not field.concrete]
    for relation in relations:
        relation.related_model.objects.filter(**{f"{relation.field.name}__in": Record.objects.filter(**scope)}).delete()
    [(record_count,)] = sql.fetch_all("delete_source", **scope)
    work.count(ok=record_count, assertions=assertion_count)
    definition.mark_changed()
    sql.execute("reuse_check_plans")
