"""The step that applies the thresholds and decisions to the stored scores, and writes the rows that change."""

import math
from typing import Any

import numpy as np
import orjson
import polars as pl
from django.db.models.functions import Now

from core.db.sql import Statements, load_statement, open_raw_cursor
from core.errors import Refused
from core.jobs.work import Work
from ingestion.entities.models import get_entity_type
from ingestion.matching.engine.arrays import IntArray, compute_dense_ranks
from ingestion.matching.engine.clustering import form_clusters, inherit_ids, select_review_pairs
from ingestion.matching.engine.fields import ComparisonType
from ingestion.matching.engine.levels import describe_grade
from ingestion.matching.engine.scoring import Scores
from ingestion.matching.jobs.artifacts import ArtifactStore
from ingestion.matching.models import Cluster, Matcher, Member, Verdict

sql = Statements("ingestion.matching")


def plan_reclassification(work: Work, entity_type: str | None) -> None:
    scored = Matcher.objects.filter(scored_revision__isnull=False)
    if entity_type and not (scored := scored.filter(entity_type=get_entity_type(entity_type))).exists():
        raise Refused(f"{entity_type} has no scores yet. Run `refdesk job match_run --type {entity_type}` first.")
    work.then(classify, [{"entity_type": name} for name in scored.values_list("entity_type__name", flat=True)])


def classify(work: Work, entity_type: str) -> None:
    matcher = Matcher.lock_for_type(get_entity_type(entity_type))
    _write_results(matcher, ArtifactStore(matcher.pk).load("scores", Scores))
    work.count(ok=matcher.record_count, clusters=matcher.cluster_count, to_review=matcher.review_count)


def _write_results(matcher: Matcher, scores: Scores) -> None:
    """Records that were loaded after the scoring get no cluster until the next run."""
    stored_ids, stored_cluster_ids = _fetch_integer_columns("record_clusters", 2, entity_type=matcher.pk)
    scores = scores.filter_records(np.isin(scores.ids, stored_ids))
    previous_ids = stored_cluster_ids[_find_indices(scores.ids, stored_ids)]
    same, different = (_fetch_decided_pairs(matcher, verdict, scores.ids) for verdict in Verdict)

    labels = form_clusters(scores, threshold=matcher.match_threshold, same=same, different=different)
    labels = _sort_labels(labels, scores.ids)
    cluster_ids = _write_clusters(matcher, inherit_ids(labels, previous_ids), np.bincount(labels))[labels]
    _write_members(scores.ids, cluster_ids, previous_ids)
    review_pairs = select_review_pairs(scores, labels, threshold=matcher.review_threshold, different=different)
    reviews = orjson.dumps(_build_reviews(scores, review_pairs)).decode()
    sql.execute("write_reviews", entity_type=matcher.pk, reviews=reviews)

    matcher.record_count, matcher.cluster_count = len(labels), int(labels.max(initial=-1)) + 1
    matcher.review_count, matcher.clustered_at = len(review_pairs), Now()
    matcher.save()


def _sort_labels(labels: IntArray, record_ids: IntArray) -> IntArray:
    """Renumber `labels` by each cluster's lowest record id, so that inserts mostly append to the cluster id index."""
    lowest_ids = np.full(labels.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(lowest_ids, labels, record_ids)
    return compute_dense_ranks(lowest_ids)[labels]


def _write_clusters(matcher: Matcher, ids: IntArray, sizes: IntArray) -> IntArray:
    """Return `ids`, with each 0 replaced by a new id."""
    [ids[ids == 0]] = _fetch_integer_columns("new_cluster_ids", 1, count=int(np.count_nonzero(ids == 0)))
    stored_ids, stored_sizes = _fetch_integer_columns("cluster_sizes", 2, entity_type=matcher.pk)
    previous_sizes, is_stored = np.zeros_like(sizes), np.isin(ids, stored_ids)
    previous_sizes[is_stored] = stored_sizes[_find_indices(ids[is_stored], stored_ids)]
    is_resized, deleted_ids = is_stored & (sizes != previous_sizes), stored_ids[~np.isin(stored_ids, ids)]
    _execute_with_arrays("update_clusters", ids=ids[is_resized], sizes=sizes[is_resized], deleted_ids=deleted_ids)
    new_ids = ids[~is_stored]
    _copy_rows(Cluster, id=new_ids, size=sizes[~is_stored], entity_type_id=np.full(len(new_ids), matcher.pk))
    return ids


def _write_members(record_ids: IntArray, cluster_ids: IntArray, previous_ids: IntArray) -> None:
    """The matcher's lock excludes other writers, so a record whose `previous_ids` value is 0 has no row."""
    is_moved = (previous_ids != 0) & (cluster_ids != previous_ids)
    _execute_with_arrays("update_members", record_ids=record_ids[is_moved], cluster_ids=cluster_ids[is_moved])
    new = np.flatnonzero(previous_ids == 0)
    # In primary key order, so that inserts append to the index.
    new = new[np.argsort(record_ids[new])]
    _copy_rows(Member, record_id=record_ids[new], cluster_id=cluster_ids[new])


def _fetch_decided_pairs(matcher: Matcher, verdict: Verdict, record_ids: IntArray) -> IntArray:
    """Return a row of two indices into `record_ids` for each decision with `verdict`."""
    pairs = np.array(sql.fetch_all("decided_pairs", entity_type=matcher.pk, verdict=verdict.value), int).reshape(-1, 2)
    return _find_indices(pairs[np.isin(pairs, record_ids).all(axis=1)], record_ids)


def _build_reviews(scores: Scores, pairs: IntArray) -> list[dict[str, Any]]:
    fields = [
        (name, [describe_grade(grade, ComparisonType(field_type)) for grade in range(256)])
        for name, field_type in zip(scores.field_names, scores.field_types, strict=True)
    ]
    columns = scores.ids[scores.left[pairs]], scores.ids[scores.right[pairs]], scores.probabilities[pairs]
    prior_bits = round(scores.prior / math.log(2), 1)
    weight_bits = (scores.weights[pairs].astype(float) / math.log(2)).round(1)
    rows = zip(*(column.tolist() for column in (*columns, scores.grades[pairs], weight_bits)), strict=True)
    return [
        {
            "left_id": left_id,
            "right_id": right_id,
            "probability": round(probability, 4),
            "prior": prior_bits,
            "evidence": {
                name: [descriptions[grade], weight]
                for (name, descriptions), grade, weight in zip(fields, grades, weights, strict=True)
            },
        }
        for left_id, right_id, probability, grades, weights in rows
    ]


def _find_indices(values: IntArray, array: IntArray) -> IntArray:
    """Return the index in `array` of each of `values`, all of which must occur in it."""
    order = np.argsort(array)
    return order[np.searchsorted(array, values, sorter=order)]


def _fetch_integer_columns(statement: str, column_count: int, /, **parameters: Any) -> IntArray:
    """Run a statement that packs its rows of 8-byte integers into one value, which avoids a tuple for each row."""
    with open_raw_cursor() as cursor:
        [(packed,)] = cursor.execute(load_statement(sql.package, statement), parameters, binary=True)
    return np.frombuffer(packed or b"", ">i8").astype(np.int64).reshape(-1, column_count).T


def _execute_with_arrays(statement: str, /, **arrays: IntArray) -> None:
    elements = {name: pl.Series(array).cast(pl.String).str.join(",").item() for name, array in arrays.items()}
    sql.execute(statement, **{name: f"{{{text}}}" for name, text in elements.items()})


def _copy_rows(model: type[Cluster | Member], /, **columns: IntArray) -> None:
    statement = f"COPY {model._meta.db_table} ({', '.join(columns)}) FROM STDIN"
    with open_raw_cursor() as cursor, cursor.copy(statement) as copy:
        copy.write(pl.DataFrame(columns).write_csv(include_header=False, separator="\t"))
