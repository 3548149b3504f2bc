"""The steps that compare and score a type's candidate pairs."""

from django.conf import settings

from core.jobs.work import Work
from ingestion.entities.models import EntityType, get_entity_type
from ingestion.matching.engine.comparison import Comparison, compare_fields
from ingestion.matching.engine.index import Pairs
from ingestion.matching.engine.scoring import compute_scores, get_training_warning
from ingestion.matching.jobs.artifacts import ArtifactStore
from ingestion.matching.jobs.classification import classify
from ingestion.matching.jobs.indexing import (
    delete_index,
    get_idle_matcher,
    get_type_names,
    index_records,
    load_index,
    save_index,
)
from ingestion.matching.models import MIN_THRESHOLD, Matcher


def plan_run(work: Work, entity_type: str | None) -> None:
    for name in get_type_names(entity_type):
        start_run(work, name)


def start_run(work: Work, entity_type: str) -> None:
    work.then(start_scoring, [{"entity_type": entity_type}])
    work.then(classify, [{"entity_type": entity_type}])


def start_scoring(work: Work, entity_type: str) -> None:
    """Pairs that fit in one chunk are scored in this step, so that their index never passes through PostgreSQL."""
    matcher = get_idle_matcher(entity_type)
    if matcher.is_current:
        _report_warning(work, entity_type, matcher.warning)
        return
    index = load_index(ArtifactStore(matcher.pk)) if matcher.has_current_index else index_records(work, matcher)
    if index is None:
        work.then(start_scoring, [{"entity_type": entity_type}])
    elif len(index.pairs.left) <= settings.REFDESK_MATCH_CHUNK_PAIRS:
        work.progress(1, 2, note=f"Comparing {index.pairs.candidate_count:,} pairs of {entity_type}")
        _store_scores(work, matcher, matcher.entity_type.revision, index.pairs, compare_fields(index))
        if not matcher.has_current_index:
            delete_index(matcher)
    else:
        if not matcher.has_current_index:
            save_index(matcher, index)
        _plan_comparisons(work, matcher.entity_type, index.pairs)


def _plan_comparisons(work: Work, entity_type: EntityType, pairs: Pairs) -> None:
    arguments = {"entity_type": entity_type.name, "revision": entity_type.revision}
    size = settings.REFDESK_MATCH_CHUNK_PAIRS
    starts = list(range(0, len(pairs.left), size))
    chunks = [{"field": field, "start": start, "stop": start + size} for field in pairs.field_names for start in starts]
    work.then(compare_pairs, [arguments | chunk for chunk in chunks])
    work.then(score_pairs, [arguments | {"starts": starts}])


def compare_pairs(work: Work, entity_type: str, revision: int, field: str, start: int, stop: int) -> None:
    if matcher := _find_indexed_matcher(entity_type, revision):
        artifacts = ArtifactStore(matcher.pk)
        [comparison] = compare_fields(load_index(artifacts, [field]), slice(start, stop))
        artifacts.save(f"comparisons/{work.job.pk}/{field}/{start}", comparison)


def score_pairs(work: Work, entity_type: str, revision: int, starts: list[int]) -> None:
    if matcher := _find_indexed_matcher(entity_type, revision):
        artifacts, prefix = ArtifactStore(matcher.pk), f"comparisons/{work.job.pk}/"
        pairs = artifacts.load("index/pairs", Pairs)
        if len(artifacts.list_names(prefix)) == len(pairs.field_names) * len(starts):
            comparisons = [
                Comparison.concatenate([artifacts.load(f"{prefix}{field}/{start}", Comparison) for start in starts])
                for field in pairs.field_names
            ]
            _store_scores(work, matcher, revision, pairs, comparisons)
            return
    work.then(start_scoring, [{"entity_type": entity_type}])


def _store_scores(work: Work, matcher: Matcher, revision: int, pairs: Pairs, comparisons: list[Comparison]) -> None:
    scores = compute_scores(pairs, comparisons, min_probability=MIN_THRESHOLD)
    artifacts, warning = ArtifactStore(matcher.pk), get_training_warning(scores)
    artifacts.save("scores", scores)
    artifacts.delete_prefix("comparisons/")
    Matcher.objects.filter(pk=matcher.pk).update(scored_revision=revision, warning=warning)
    work.count(pairs_compared=pairs.candidate_count)
    _report_warning(work, matcher.entity_type.name, warning)


def _report_warning(work: Work, entity_type: str, warning: str) -> None:
    if warning:
        work.report(**{f"note on {entity_type}": warning})


def _find_indexed_matcher(entity_type: str, revision: int) -> Matcher | None:
    """Return None unless the stored index is that of `revision`, and no scores of that or a later one are stored."""
    matchers = Matcher.objects.filter(entity_type=get_entity_type(entity_type), indexed_revision=revision)
    return matchers.exclude(scored_revision__gte=revision).first()
