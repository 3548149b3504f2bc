"""Gives each pending candidate the evidence that decides its recommendation. Call these under the lists' locks."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import orjson

from core.db.bulk import format_array
from core.db.sql import Statements
from handbook.definitions.catalog import Catalog
from handbook.definitions.schema import ListSchema
from handbook.models import ResyncRun, RunProgress
from handbook.models.states import ClosedBy, Finding
from handbook.monitoring.status import get_open_dead_letters

MAX_TWIN_DISTANCE_KM = 25
# A twin with another name: the least trigram similarity of the two names, at each of two distances.
NEAR_TWIN_LIMITS = {"coincident_km": 0.25, "coincident_similarity": 0.3, "nearby_km": 2, "nearby_similarity": 0.7}

sql = Statements("handbook.resync")


def classify_candidates(catalog: Catalog, run: ResyncRun, keys: Sequence[str] | None = None) -> None:
    """With `keys`, only the candidates of those entries are classified."""
    lists = list(RunProgress.objects.filter(run=run))
    feeding_names = {schema.name for name in run.types for schema in catalog.get_feeding_lists(name)}
    has_unidentified = get_open_dead_letters().filter(entry_key=None, type__in=feeding_names).exists()
    for progress in (progress for progress in lists if progress.candidates):
        sql.execute(
            "classify_candidates",
            run_id=run.pk,
            type=progress.type,
            keys=None if keys is None else format_array(keys),
            window_started_at=run.window_started_at,
            list_finding=_get_list_finding(catalog, run, progress, lists, has_unidentified),
            count_is_met=progress.count_is_met,
            child_tag_prefixes=[schema.build_tag(name, "") for schema, name in catalog.referrers[progress.type]],
            is_embedded_only=catalog.is_embedded_only(progress.type),
            recommendations=orjson.dumps({finding.value: finding.recommendation for finding in Finding}).decode(),
        )
        if keys is None:
            sql.execute("find_code_claimants", run_id=run.pk, type=progress.type)
    if keys is None and run.evidence_is_stale:
        run.evidence_is_stale = False
        run.save(update_fields=["evidence_is_stale"])


def flag_depleted_groups(schema: ListSchema, run: ResyncRun) -> None:
    if group_by := schema.definition.group_by:
        tag_prefix = _get_group_tag_prefix(schema)
        sql.execute("flag_depleted_groups", run_id=run.pk, type=schema.name, group_by=group_by, tag_prefix=tag_prefix)


def find_twins(schema: ListSchema, run: ResyncRun | None, received_since: datetime | None) -> None:
    """Give the pending candidates of `run`, or of the queue of deletes, their probable successors.

    The statements run in the order of `TwinReason`, and each leaves the twins that were found before it.
    """
    latitude, longitude = schema.definition.coordinates or (None, None)
    execute = partial(
        sql.execute,
        run_id=run and run.pk,
        type=schema.name,
        received_since=received_since,
        group_by=schema.definition.group_by,
        latitude=latitude,
        longitude=longitude,
    )
    execute("find_changed_keys")
    execute("find_code_claimants")
    execute("find_twins", reference_fields=list(schema.references), max_distance_km=MAX_TWIN_DISTANCE_KM)
    if latitude:
        execute("find_near_twins", tag_prefix=_get_group_tag_prefix(schema), **NEAR_TWIN_LIMITS)


def _get_group_tag_prefix(schema: ListSchema) -> str | None:
    group_by = schema.definition.group_by
    return schema.build_tag(group_by, "") if group_by in schema.tagged_fields else None


def _get_list_finding(
    catalog: Catalog,
    run: ResyncRun,
    progress: RunProgress,
    lists: list[RunProgress],
    has_unidentified_dead_letters: bool,
) -> str | None:
    """What makes a whole list's re-emission doubtful."""
    if run.closed_by == ClosedBy.TIMEOUT:
        return Finding.TIMED_OUT.value
    if any(other.is_short for other in lists):
        return Finding.SHORT_OF_COUNTS.value
    if has_unidentified_dead_letters:
        return Finding.UNIDENTIFIED_DEAD_LETTERS.value
    # A pull counts its own rows, so its count cannot show that the owner published only a part.
    if progress.count_is_met and not (catalog[progress.type].is_pulled and progress.exceeds_missing_threshold):
        return None
    if run.closed_during_ingestion:
        return Finding.CLOSED_EARLY.value
    if progress.exceeds_missing_threshold:
        return Finding.TYPE_MISSING.value
    # A source that stopped half way may have almost finished this list, which then looks complete by itself.
    uncounted = [other for other in lists if not other.count_is_met]
    if 3 * sum(other.candidates for other in uncounted) > sum(other.live_at_start for other in uncounted):
        return Finding.RUN_MISSING.value
    return None
