"""Trains the weights without labels.

Unconstrained expectation-maximization converges on whatever is common among the candidates, such as namesakes or the
variants of a product. The initial weights are therefore estimated only from *seed matches*, which a fixed heuristic
selects. They are then refitted to a constraint: a record has one match in a source, or most matches are seed matches.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ingestion.matching.engine.arrays import BoolArray, FloatArray, IntArray
from ingestion.matching.engine.assignment import NEGLIGIBLE_LOG_ODDS, OneToOneAssignment
from ingestion.matching.engine.comparison import LOG_FREQUENCY_UNIT, NOVELTY_UNIT, Comparison, mask_near_misses
from ingestion.matching.engine.fields import SMOOTHING_COUNT, ComparisonType
from ingestion.matching.engine.index import Pairs
from ingestion.matching.engine.levels import (
    GRADE_TO_LEVELS,
    GRADES_PER_LEVEL,
    HEURISTIC_FIELD_WEIGHT,
    HEURISTIC_SIMILARITY,
    LEVEL_COUNT,
    MISSING_GRADE,
    PRIOR_MATCH_PERCENTAGES,
    Level,
)
from ingestion.matching.engine.weights import CONSTRAINT_BASIS, Regression, Weights, project_to_monotone_weights

# The minimum heuristic similarity of a seed match.
SEED_MATCH_THRESHOLD = 0.65
# PRIOR_MATCH_PERCENTAGES counts as this many observed matches.
PRIOR_MATCH_COUNT = 20
# The non-matching pairs among the SMOOTHING_COUNT additional records.
PSEUDO_PAIR_COUNT = SMOOTHING_COUNT**2 / 2
ESTIMATION_ITERATIONS = 3
MAX_REFIT_ITERATIONS = 20
REGRESSION_SAMPLE_SIZE = 15_000
# A true match brings its own near misses into the candidates, so competing pairs overstate how often chance gives one.
PRIOR_LOG_ODDS_OFFSET = 0.1


@dataclass
class Fit:
    weights: Weights
    # For each of `Trainer.indices`.
    probabilities: FloatArray


class Trainer:
    """Trains on all compared pairs or, if `cross_source_only`, on those whose records have different sources."""

    def __init__(
        self, pairs: Pairs, types: list[ComparisonType], comparisons: list[Comparison], *, cross_source_only: bool
    ) -> None:
        self.pairs, self.types = pairs, types
        is_cross_source = pairs.sources[pairs.left] != pairs.sources[pairs.right]
        selected = np.flatnonzero(is_cross_source | (not cross_source_only))
        # The candidates that a `Fit` covers, as indices into `pairs`.
        self.indices, controls = np.split(selected, [np.searchsorted(selected, pairs.candidate_count)])
        self.left, self.right = pairs.left[self.indices], pairs.right[self.indices]
        self.is_cross_source = is_cross_source[self.indices]
        self.candidates = [comparison[self.indices] for comparison in comparisons]
        self.controls = [comparison[controls] for comparison in comparisons]
        self.cross_source_pair_count = count_record_pairs(pairs.sources, cross_source_only=True)
        self.pair_count = count_record_pairs(pairs.sources, cross_source_only=cross_source_only)
        # The number of non-candidate pairs that each control represents.
        self.control_weight = (self.pair_count - len(self.indices)) / max(len(controls), 1)
        self.similarities = self._compute_heuristic_similarity()
        self.is_seed: BoolArray = self.similarities >= SEED_MATCH_THRESHOLD

    def fit_one_to_one(self) -> Fit:
        """Fit for sources without internal duplicates. The pairs that lose an assignment are the negative examples."""
        assignment = OneToOneAssignment(self.left, self.right, self.pairs.sources)
        # A pair that is far more similar than its competitors is also a seed, however differently the sources write.
        probabilities = assignment.compute_probabilities(20 * (self.similarities - 0.2))
        is_near_miss = mask_near_misses(self.types, (comparison.grade for comparison in self.candidates))
        is_seed = self.is_seed | (probabilities > 0.5) & ~is_near_miss
        for _ in range(ESTIMATION_ITERATIONS):
            weights = self._estimate_weights(probabilities * is_seed)
            log_odds = weights.compute_log_odds(self.candidates)
            probabilities = assignment.compute_probabilities(log_odds)
        sample, regression = self._build_regression(weights, log_odds)
        # Halving these in each iteration sends them to review, and trains the weights on them.
        is_variant = self._find_variant_pairs({ComparisonType.TEXT: Level.VARIANT, ComparisonType.CODE: Level.TYPO})
        for _ in range(MAX_REFIT_ITERATIONS):
            weights, previous = regression.refit_weights(weights, probabilities[sample]), probabilities
            adjustment = assignment.compute_prior_adjustment(probabilities) + PRIOR_LOG_ODDS_OFFSET
            probabilities = assignment.compute_probabilities(weights.compute_log_odds(self.candidates) + adjustment)
            probabilities[is_variant] /= 2
            if np.abs(probabilities - previous).sum() < previous.sum() / 1000:
                break
        return Fit(weights, probabilities)

    def fit_many_to_many(self) -> Fit:
        """Fit for records that can have any number of duplicates, in any source."""
        probabilities: FloatArray = self.is_seed.astype(np.float32)
        for _ in range(ESTIMATION_ITERATIONS):
            matches = probabilities * self.is_seed
            weights = self._estimate_weights(matches)
            bias = self._compute_source_bias(matches, weights.intercept)
            log_odds = weights.compute_log_odds(self.candidates) + bias
            probabilities = expit(log_odds)
        seed_total, non_seed_total = probabilities[self.is_seed].sum() + 1, probabilities[~self.is_seed].sum()
        if non_seed_total > seed_total:
            # Most matches are assumed to be seeds. The excess is false matches, which correlated fields overrate.
            sample, regression = self._build_regression(weights, log_odds)
            targets = np.where(self.is_seed, probabilities, probabilities * seed_total / non_seed_total)
            weights = regression.refit_weights(weights, targets[sample])
            bias = bias.clip(max=0)
            probabilities = expit(weights.compute_log_odds(self.candidates) + bias)
        probabilities[self._find_variant_pairs({ComparisonType.TEXT: Level.VARIANT})] /= 2
        return Fit(weights, probabilities)

    def _find_variant_pairs(self, levels: dict[ComparisonType, Level]) -> BoolArray:
        """Return a mask of the non-seed pairs in which some field is at the level that `levels` gives for its type."""
        masks = [
            comparison.grade == levels[field_type] * GRADES_PER_LEVEL
            for field_type, comparison in zip(self.types, self.candidates, strict=True)
            if field_type in levels
        ]
        return np.asarray(np.any(masks, axis=0) & ~self.is_seed)

    def _compute_heuristic_similarity(self) -> FloatArray:
        """Return the fraction of each pair's information on which its records agree."""
        agreed, total = np.zeros((2, len(self.indices)), np.float32)
        # The information that identifies one record.
        record_information = np.float32(np.log(len(self.pairs.ids) + SMOOTHING_COUNT))
        for field_type, entropy, comparison in zip(self.types, self.pairs.entropies, self.candidates, strict=True):
            # A shared value that is very frequent has little information, whatever the field's entropy.
            information = record_information - comparison.log_frequency * LOG_FREQUENCY_UNIT
            information = np.minimum(np.float32(entropy), information)
            field_weight = NOVELTY_UNIT * HEURISTIC_FIELD_WEIGHT[field_type]
            information *= (comparison.grade != MISSING_GRADE) * comparison.novelty * field_weight
            total += information
            similarity_by_grade = GRADE_TO_LEVELS @ HEURISTIC_SIMILARITY[field_type].astype(np.float32)
            agreed += information * similarity_by_grade.take(comparison.grade)
        # Two nearly empty records are not similar, even if they are equal.
        return np.asarray(agreed / np.maximum(total, record_information))

    def _estimate_weights(self, matches: FloatArray) -> Weights:
        """Return Fellegi-Sunter weights, log(m / u) for each level. `matches` has each candidate's match weight."""
        table = np.full((len(self.types), LEVEL_COUNT + 1), -1.0)
        nonzero = np.flatnonzero(matches)
        for row, field_type, candidates, controls in zip(
            table, self.types, self.candidates, self.controls, strict=True
        ):
            prior = PRIOR_MATCH_PERCENTAGES[field_type] + 0.001
            m_counts = np.bincount(candidates.grade[nonzero], matches[nonzero], 256) @ GRADE_TO_LEVELS
            m_counts += PRIOR_MATCH_COUNT * prior / prior.sum()
            u_counts = _count_levels(candidates, 1 - matches) + _count_levels(controls, self.control_weight) + 1
            u_counts[Level.DIFFERENT] += PSEUDO_PAIR_COUNT
            u_total = np.count_nonzero(candidates.grade != MISSING_GRADE) + PSEUDO_PAIR_COUNT
            u_total += np.count_nonzero(controls.grade != MISSING_GRADE) * self.control_weight
            log_ratios = np.log(m_counts / m_counts.sum() * u_total / u_counts)
            precision = np.diag(np.minimum(m_counts, u_counts))
            row[:LEVEL_COUNT] = project_to_monotone_weights(log_ratios, CONSTRAINT_BASIS[:LEVEL_COUNT], precision)
        return Weights(table, float(np.log((matches.sum() + 1) / (self.pair_count + PSEUDO_PAIR_COUNT))))

    def _compute_source_bias(self, matches: FloatArray, intercept: float) -> FloatArray:
        """Return each pair's log-odds offset for the match rate within a source, or across two, over the mean rate."""
        pair_counts = np.array([self.pair_count - self.cross_source_pair_count, self.cross_source_pair_count])
        rate_ratios = (np.bincount(self.is_cross_source, matches, 2) + 1) / (np.exp(intercept) * pair_counts + 1)
        return np.asarray((np.log(rate_ratios) * pair_counts.all()).take(self.is_cross_source), np.float32)

    def _build_regression(self, prior: Weights, log_odds: FloatArray) -> tuple[IntArray, Regression]:
        """Return a sample of the candidates, stratified at NEGLIGIBLE_LOG_ODDS, and a regression over it."""
        hashes = self.pairs.hashes[self.left] * np.uint64(3) + self.pairs.hashes[self.right]
        strata = np.flatnonzero(log_odds > NEGLIGIBLE_LOG_ODDS), np.flatnonzero(log_odds <= NEGLIGIBLE_LOG_ODDS)
        samples = [
            stratum if len(stratum) <= size else np.sort(stratum[np.argpartition(hashes[stratum], size)[:size]])
            for stratum, size in zip(strata, (REGRESSION_SAMPLE_SIZE, REGRESSION_SAMPLE_SIZE // 5), strict=True)
        ]
        stratum_weights = [len(stratum) / max(len(part), 1) for stratum, part in zip(strata, samples, strict=True)]
        sample = np.concatenate(samples)
        sample_weights = np.repeat(stratum_weights, [len(part) for part in samples]) / max(stratum_weights[0], 1)
        return sample, Regression(prior, [comparison[sample] for comparison in self.candidates], sample_weights)


def count_record_pairs(sources: IntArray, *, cross_source_only: bool) -> float:
    """Return the number of unordered pairs of records. `sources` has each record's source index."""
    excluded_count = (np.bincount(sources) ** 2).sum() if cross_source_only else len(sources)
    return float(len(sources) ** 2 - excluded_count) / 2


def _count_levels(comparison: Comparison, pair_weights: FloatArray | float) -> FloatArray:
    """Count the pairs at each level. A pair that shares its value with `n` other records counts as `1 / n`."""
    counts = np.exp(np.arange(256) * -LOG_FREQUENCY_UNIT).take(comparison.log_frequency) * pair_weights
    return np.asarray(np.bincount(comparison.grade, counts, 256) @ GRADE_TO_LEVELS)
