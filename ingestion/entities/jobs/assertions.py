"""From reference attributes to assertions, and from assertions to relationships."""

from typing import Any

from core.jobs.work import RejectedRow, Work
from ingestion.entities.engine.records import sql
from ingestion.entities.jobs.key_ranges import KeyRange, plan_key_ranges
from ingestion.entities.models import MAX_KEY_BYTES, Assertion


def plan_backfill(work: Work, entity_type: str | None) -> None:
    plan_key_ranges(work, backfill_assertions, entity_type)


def backfill_assertions(work: Work, **bounds: Any) -> None:
    KeyRange(**bounds).lock_shared()
    withdrawn = sql.execute("withdraw_assertions", **bounds)
    [(implied, created)] = sql.fetch_all("derive_assertions", max_key_bytes=MAX_KEY_BYTES, **bounds)
    work.count(ok=implied, created=created, withdrawn=withdrawn)


def plan_resolution(work: Work, entity_type: str | None) -> None:
    plan_key_ranges(work, resolve_assertions, entity_type, Assertion)


def resolve_assertions(work: Work, **bounds: Any) -> None:
    key_range = KeyRange(**bounds)
    entity_type = key_range.lock_shared().name
    [(resolved, unresolved)] = sql.fetch_all("resolve_assertions", **bounds)
    work.count(ok=resolved)
    work.record_row_errors(
        _build_rejected_row(entity_type, key_range.source, **assertion) for assertion in unresolved or []
    )


def _build_rejected_row(
    entity_type: str, source: str, *, has_from: bool, candidate_sources: list[str] | None, **assertion: str
) -> RejectedRow:
    target = f"{assertion['to_type']} with the key “{assertion['to']}”"
    if not has_from:
        column, reason = "from", f"{source} has no {entity_type} with the key “{assertion['from']}”."
    elif candidate_sources:
        column, reason = (
            "to",
            f"Several sources have a {target}: {', '.join(candidate_sources)}. Name one in to_source.",
        )
    else:
        column, reason = (
            "to",
            f"{assertion['to_source'] or 'No source'} has {'no' if assertion['to_source'] else 'a'} {target}.",
        )
    return RejectedRow(None, column, reason, {"type": entity_type, "source": source, **assertion})
