import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from ingestion.matching.engine import blocking
from ingestion.matching.engine.clustering import form_clusters, inherit_ids
from ingestion.matching.engine.comparison import compare_field, compare_fields
from ingestion.matching.engine.edit_distance import OVER_LIMIT, count_edits
from ingestion.matching.engine.fields import ComparisonType
from ingestion.matching.engine.index import ID, KEY, SOURCE, build_index
from ingestion.matching.engine.levels import describe_grade
from ingestion.matching.engine.scoring import compute_scores
from sandbox.synthetic_records import (
    PERSON,
    PRODUCT,
    compute_pairwise_f1,
    count_pairs,
    generate_people,
    generate_products,
)
from tests.matching.support import make_listing

NO_DECISIONS = np.zeros((0, 2), int)
parametrize_unique_sources = pytest.mark.parametrize("unique_sources", [True, False])


def index_rows(rows, kinds, unique_sources=False):
    frame, types = pl.DataFrame(rows), {name: ComparisonType.from_attribute_kind(kind) for name, kind in kinds.items()}
    columns = {ID: range(len(rows)), SOURCE: frame["source"], KEY: frame["record_id"]}
    columns |= {name: frame[name] for name in types}
    return build_index(pl.DataFrame(columns), types, unique_sources=unique_sources)


def score_index(index):
    return compute_scores(index.pairs, compare_fields(index), min_probability=0.01)


def cluster_rows(rows, kinds=PRODUCT, unique_sources=False):
    scores = score_index(index_rows(rows, kinds, unique_sources))
    return form_clusters(scores, threshold=0.6, same=NO_DECISIONS, different=NO_DECISIONS)[
        np.argsort(scores.ids)
    ].tolist()


def measure_f1(rows, *arguments):
    return compute_pairwise_f1(cluster_rows(rows, *arguments), [row["entity_id"] for row in rows])


def test_people_are_found_despite_typos_missing_values_and_redundant_fields():
    assert measure_f1(generate_people(3000), PERSON) > 0.99


def test_rare_duplicates_are_found_among_many_unique_records():
    assert measure_f1(generate_people(3000, duplicated=0.005), PERSON) > 0.95


def test_a_set_without_duplicates_gets_none():
    assert count_pairs(cluster_rows(generate_people(3000, duplicated=0), PERSON)) == 0


def test_thirty_records_are_enough():
    assert measure_f1(generate_people(30), PERSON) == 1


@pytest.mark.parametrize(
    ("listed", "unique_sources", "min_f1"), [(0.6, True, 0.96), (0.15, True, 0.9), (0.6, False, 0.9)]
)
def test_products_are_distinguished_from_their_variants(listed, unique_sources, min_f1):
    assert measure_f1(generate_products(2000, listed=listed), PRODUCT, unique_sources) > min_f1


def test_filtering_weak_candidates_removes_pairs_and_keeps_the_matches(monkeypatch):
    rows = generate_people(3000)
    unfiltered_count = index_rows(rows, PERSON).pairs.candidate_count
    monkeypatch.setattr(blocking, "MAX_UNFILTERED_WEAK_PAIRS", 0)
    assert index_rows(rows, PERSON).pairs.candidate_count < unfiltered_count / 2
    assert measure_f1(rows, PERSON) > 0.99


def test_an_entity_with_a_hundred_records_is_one_cluster():
    rows = generate_people(1000, duplicated=0)
    rows += [rows[0] | {"record_id": f"copy{number}"} for number in range(99)]
    assert measure_f1(rows, PERSON) == 1


@pytest.mark.parametrize("placeholder", ["-", "ZZ99"])
def test_a_block_of_20000_equal_values_adds_neither_pairs_nor_matches(placeholder):
    rows = [row | {"article": placeholder} for row in generate_people(20_000, duplicated=0.05)]
    index = index_rows(rows, PERSON | {"article": "identifier"})
    scores = score_index(index)
    labels = form_clusters(scores, threshold=0.6, same=NO_DECISIONS, different=NO_DECISIONS)

    assert index.pairs.candidate_count < 12 * len(rows)
    assert compute_pairwise_f1(labels.tolist(), [rows[row_index]["entity_id"] for row_index in scores.ids]) > 0.98


@pytest.mark.parametrize("placeholder", ["", "N/A", "Does not apply", "0000", "keine Angabe", "нет"])
def test_a_shared_placeholder_identifier_is_not_an_agreement(placeholder):
    rows = [
        make_listing("a1", "Nordline plug adapter", "Axo", placeholder),
        make_listing("a2", "Nordline cable drum", "Axo", placeholder),
        make_listing("a3", "Wall socket", "Lux", "WS-100"),
        make_listing("a4", "Fuse box", "Volt", "FB-220"),
        make_listing("a5", "Door sensor", "Brio", "DS-731"),
        make_listing("a6", "Power meter", "Nord", "PM-954"),
    ]
    assert len(set(cluster_rows(rows))) == 6


def test_words_that_only_one_source_adds_do_not_hide_a_match():
    rng, people = random.Random(0), generate_people(900, duplicated=0)
    rows = [row | {"source": "a", "title": row["full_name"]} for row in people[:500]]
    for row in people[300:]:
        extra_words = f"{rng.randrange(10**6)} {rng.choice(['complete product', 'retail box'])} {rng.getrandbits(32):x}"
        rows.append(row | {"source": "b", "title": f"{row['full_name']} {extra_words}"})
    assert measure_f1(rows, {"title": "text"}, True) > 0.85


@parametrize_unique_sources
def test_the_order_of_the_records_changes_nothing(unique_sources):
    rows = generate_products(800)
    shuffled = random.Random(1).sample(rows, len(rows))
    first, second = (score_index(index_rows(ordered, PRODUCT, unique_sources)) for ordered in (rows, shuffled))
    assert len(first.probabilities) > 500
    assert np.array_equal(first.probabilities, second.probabilities)


@parametrize_unique_sources
@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.parametrize("names", ["a1 a2 b1", "a1 b1 c1", "a1 b1 c1 d1"])
def test_an_ambiguous_breaker_does_not_chain_16_amps_to_25(names, others, unique_sources):
    sixteen, twenty_five, *ambiguous = names.split()
    rows = [
        make_listing(sixteen, "Circuit breaker S201 16 A", "ABB"),
        make_listing(twenty_five, "Circuit breaker S201 25 A", "ABB"),
        *(make_listing(name, "Circuit breaker S201", "ABB") for name in ambiguous),
        *(row | {"source": "abcd"[int(row["source"][-1])]} for row in generate_products(others)),
    ]
    labels = cluster_rows(rows, PRODUCT, unique_sources)
    assert labels[0] != labels[1]


@parametrize_unique_sources
@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (("Cordless drill", "Bosch", "GSR18"), ("Cordless drill", "Bosch", "GSR18"), True),
        (("Cordless drill", "Bosch", "GSR-18"), ("Akkuschrauber", "BOSCH", "gsr18"), True),
        (("Drill", "Bosch", "GSR18V55"), ("Drill GSR18V-55", "Bosch", ""), True),
        (("Cordless drill", "Bosch", "GSR18"), ("Kettle", "Philips", "HD9350"), False),
        (("Cordless drill", "Bosch", ""), ("Dishwasher", "Bosch", ""), False),
        (("Breaker 16 A", "ABB", "S201-C16"), ("Breaker 25 A", "ABB", "S201-C25"), False),
        (("Cable tie", "", "00417"), ("Wall plug", "", "417"), False),
        (("", "", "-"), ("", "", "-"), False),
    ],
)
def test_two_records_alone_are_classified_by_the_default_weights(left, right, same, unique_sources):
    first, second = cluster_rows([make_listing("a1", *left), make_listing("b1", *right)], PRODUCT, unique_sources)
    assert (first == second) is same


@pytest.mark.parametrize(
    ("kind", "left", "right", "description"),
    [
        ("name", "Søren Müller", "SOREN MULLER", "equal"),
        ("name", "Легранд", "Legrand", "equal"),
        ("name", "Catherine", "Katherine", "a typo apart"),
        ("name", "None", "None", "equal"),
        ("text", "KX-TS108 phone", "kx ts108 phone", "equal"),
        ("text", "Cable 1.5 mm", "Cable 1,5 mm", "equal"),
        ("text", "Cable 1.5 mm", "Cable 15 mm", "with other numbers"),
        ("text", "Breaker B16", "Breaker C16", "with other numbers"),
        ("identifier", "00417", "417", "different"),
        ("identifier", "123456789012345678", "123456789012345679", "a typo apart"),
        ("identifier", "-", "-", "missing"),
        *(("identifier", value, value, "missing") for value in ["N/A", "n.a.", "None", "0", "000-000", "XXX", "TBD"]),
        *((kind, value, value, "missing") for kind in ["text", "category"] for value in ["#N/A", "(unknown)"]),
        *(("identifier", value, value, "equal") for value in ["NA-100", "X", "X0", "100", "999", "NOMAD"]),
        ("text", "Unknown pleasures", "Unknown pleasures", "equal"),
        ("text", "Paint studio 4", "Paint studio 4.0 for schools", "alike"),
        ("category", "A+", "A-", "different"),
        ("category", "—", "—", "missing"),
        ("country", "NA", "NA", "equal"),
        ("number", "100", "104", "close"),
        ("number", "-5", "5", "different"),
    ],
)
def test_values_are_compared_as_their_kind_suggests(kind, left, right, description):
    rows = [{"source": "a", "record_id": str(key), "value": value} for key, value in enumerate([left, right])]
    index = index_rows(rows, {"value": kind})
    [grade] = compare_field(
        index.fields[0], index.field_tokens["value"], index.tokens, np.array([0]), np.array([1])
    ).grade
    assert describe_grade(grade, ComparisonType.from_attribute_kind(kind)).endswith(description)


def test_a_rare_value_weighs_more_than_a_common_one_and_a_missing_one_nothing():
    rows = generate_people(1000, duplicated=0)
    for row in rows[:200]:
        row["town"] = "Bigtown"
    rows[200]["town"], rows[201]["town"] = "Hamlet", ""
    duplicates = [rows[row_index] | {"record_id": f"duplicate{row_index}"} for row_index in (0, 200, 201)]
    scores = score_index(index_rows(rows + duplicates, PERSON))

    town = scores.weights[:, scores.field_names.index_of("town")]
    weights = dict(zip(scores.ids[scores.right], town, strict=True))
    assert weights[1001] > weights[1000] > weights[1002] == 0


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from(["", "-", "a b", "a 1", "é"]) | st.text(max_size=8)),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(["text", "identifier", "category"]),
)
def test_whatever_the_values_a_cluster_holds_one_record_of_a_unique_source(listed, kind):
    rows = [{"source": source, "record_id": str(key), "value": value} for key, (source, value) in enumerate(listed)]
    labels = cluster_rows(rows, {"value": kind}, unique_sources=True)
    assert len({(label, row["source"]) for label, row in zip(labels, rows, strict=True)}) == len(rows)


@pytest.mark.parametrize(
    ("labels", "previous", "ids"),
    [
        ([0, 0, 1], [7, 0, 0], [7, 0]),
        ([0, 1, 1], [7, 7, 7], [0, 7]),
        ([0, 0, 0], [7, 9, 9], [9]),
        ([0, 0], [9, 7], [7]),
        ([0, 0, 1], [7, 0, 7], [0, 7]),
        ([0, 0, 0, 0, 0, 1], [5, 5, 5, 7, 7, 7], [5, 7]),
    ],
)
def test_an_id_follows_most_of_its_records(labels, previous, ids):
    assert inherit_ids(np.array(labels), np.array(previous)).tolist() == ids


@given(st.lists(st.text("ab0p_", max_size=8), min_size=1, max_size=25), st.sampled_from([2, 4]))
def test_the_lower_bound_excludes_no_typo_or_short_insertion(values, max_insertions):
    def compute_expected_edits(left, right):
        edits, added = OSA.distance(left, right), abs(len(left) - len(right))
        return edits if edits <= 2 or edits == added <= max_insertions else OVER_LIMIT

    left, right = np.indices((len(values), len(values))).reshape(2, -1)
    edits, _, _ = count_edits(pl.Series(values), left, right, max_insertions=max_insertions)
    assert edits.tolist() == [compute_expected_edits(first, second) for first in values for second in values]
