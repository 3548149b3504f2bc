"""Computes each compared pair's match probability, and the field weights that explain it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import logit

from ingestion.matching.engine.arrays import BoolArray, FloatArray, IntArray, label_components
from ingestion.matching.engine.comparison import Comparison, mask_near_misses
from ingestion.matching.engine.fields import ComparisonType
from ingestion.matching.engine.index import Pairs
from ingestion.matching.engine.training import PRIOR_MATCH_COUNT, PSEUDO_PAIR_COUNT, Trainer, count_record_pairs
from ingestion.matching.engine.weights import Weights


@dataclass
class Scores:
    """The input of clustering and of the review queue. It is stored by field name, so a rename needs a migration."""

    # For each record:
    ids: IntArray
    sources: IntArray
    # For each pair:
    left: IntArray
    right: IntArray
    probabilities: FloatArray
    near_miss: BoolArray
    # For each pair and field:
    grades: IntArray
    weights: FloatArray
    # For each field:
    field_names: pl.Series
    field_types: pl.Series
    unique_sources: bool

    @property
    def prior(self) -> float:
        """The log-odds that a random pair is a match. With `unique_sources`, pairs within a source are not counted."""
        pair_count = count_record_pairs(self.sources, cross_source_only=self.unique_sources)
        return float(logit((self.probabilities.sum(dtype=float) + 1) / (pair_count + PSEUDO_PAIR_COUNT)))

    def filter_records(self, is_kept: BoolArray) -> Scores:
        """Return the scores of the records in the mask `is_kept`, and of the pairs among them."""
        if is_kept.all():
            return self
        is_pair_kept, new_indices = is_kept[self.left] & is_kept[self.right], np.cumsum(is_kept) - 1
        pair_columns = ("probabilities", "near_miss", "grades", "weights")
        return replace(
            self,
            ids=self.ids[is_kept],
            sources=self.sources[is_kept],
            left=new_indices[self.left[is_pair_kept]],
            right=new_indices[self.right[is_pair_kept]],
            **{name: getattr(self, name)[is_pair_kept] for name in pair_columns},
        )


def compute_scores(pairs: Pairs, comparisons: list[Comparison], *, min_probability: float) -> Scores:
    """`comparisons` has one element for each of `pairs.field_names`.

    A pair below `min_probability` is kept only if more probable pairs connect its records, since it can then vote
    against a merge.
    """
    types = [ComparisonType(value) for value in pairs.field_types]
    probabilities = np.zeros(pairs.candidate_count, np.float32)
    model_indices, models = np.zeros(pairs.candidate_count, np.uint8), list[Weights]()
    # Sources that are not declared unique often nearly are, so both models are fitted and the higher probability wins.
    for is_one_to_one in [True] if pairs.unique_sources else [False, True]:
        trainer = Trainer(pairs, types, comparisons, cross_source_only=is_one_to_one)
        if len(trainer.indices):
            fit = trainer.fit_one_to_one() if is_one_to_one else trainer.fit_many_to_many()
            is_higher = fit.probabilities >= probabilities[trainer.indices]
            updated = trainer.indices[is_higher]
            probabilities[updated], model_indices[updated] = fit.probabilities[is_higher], len(models)
            models.append(fit.weights)

    left, right = pairs.left[: pairs.candidate_count], pairs.right[: pairs.candidate_count]
    is_possible = probabilities >= min_probability
    components = label_components(len(pairs.ids), left[is_possible], right[is_possible])
    kept = np.flatnonzero(components[left] == components[right])
    grades, weights = _explain_pairs(models, model_indices[kept], [comparison[kept] for comparison in comparisons])
    return Scores(
        ids=pairs.ids,
        sources=pairs.sources,
        left=left[kept],
        right=right[kept],
        probabilities=probabilities[kept],
        near_miss=mask_near_misses(types, grades.T),
        grades=grades,
        weights=weights,
        field_names=pairs.field_names,
        field_types=pairs.field_types,
        unique_sources=pairs.unique_sources,
    )


def _explain_pairs(
    models: list[Weights], model_indices: IntArray, comparisons: list[Comparison]
) -> tuple[IntArray, FloatArray]:
    """Return the grades and the weights, by pair and field. Pair `i` is weighted by `models[model_indices[i]]`."""
    shape = len(model_indices), len(comparisons)
    grades, weights = np.zeros(shape, np.uint8), np.zeros(shape, np.float16)
    for model_index, model in enumerate(models):
        rows = np.flatnonzero(model_indices == model_index)
        for field_index, comparison in enumerate(comparisons):
            selected = comparison[rows]
            grades[rows, field_index] = selected.grade
            weights[rows, field_index] = model.compute_field_weights(field_index, selected)
    return grades, weights


def get_training_warning(scores: Scores) -> str:
    """Return why there was too little data to train on, or the empty string."""
    if len(scores.ids) < 2:
        return "There are fewer than two records, so there is nothing to match."
    if not len(scores.field_names):
        return "No attribute has `match = true`, so each record is its own cluster."
    if scores.unique_sources and not scores.sources.any():
        return "There is one source and `unique_sources` is true, so each record is its own cluster."
    if np.count_nonzero(scores.probabilities > 0.5) < PRIOR_MATCH_COUNT:
        return (
            f"Fewer than {PRIOR_MATCH_COUNT} pairs are probable matches, too few to train on. "
            "The weights are mostly the defaults, so check the clusters and the review queue."
        )
    return ""
