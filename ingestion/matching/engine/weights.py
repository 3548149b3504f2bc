"""The model: a weight for each level of each field. A pair's weights sum to its log-odds of being a match."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls
from scipy.special import expit

from ingestion.matching.engine.arrays import FloatArray
from ingestion.matching.engine.comparison import LOG_FREQUENCY_UNIT, NOVELTY_UNIT, Comparison
from ingestion.matching.engine.levels import GRADE_TO_LEVELS, LEVEL_COUNT, SIMILARITY_BIN_COUNT, Level


def _build_constraint_basis() -> FloatArray:
    """Return the columns whose non-negative combinations are the allowed weights of a field.

    The constraints: DIFFERENT is not positive, weight does not fall as similarity rises, a conflict of numbers does
    not raise it, EQUAL has the maximum, and a frequent value does not weigh more than a rare one.
    """
    identity = np.eye(LEVEL_COUNT + 1)
    similar, conflicting = identity[: Level.CONFLICTING], identity[Level.CONFLICTING : Level.VARIANT].copy()
    conflicting[SIMILARITY_BIN_COUNT] += identity[Level.VARIANT]
    shared = identity[Level.CONTAINED : LEVEL_COUNT].sum(axis=0)
    increments = [(similar + conflicting)[start:].sum(axis=0) + shared for start in range(1, SIMILARITY_BIN_COUNT + 2)]
    decrements = [identity[:LEVEL_COUNT], *(conflicting[start:] for start in range(SIMILARITY_BIN_COUNT + 1))]
    decrements += [conflicting[:stop] for stop in range(1, SIMILARITY_BIN_COUNT + 1)]
    decrements += [identity[[row]] for row in (Level.VARIANT, Level.CONTAINED, Level.TYPO, LEVEL_COUNT)]
    return np.array([*increments, *(-rows.sum(axis=0) for rows in decrements)]).T


CONSTRAINT_BASIS = _build_constraint_basis()
# The covariance of a field's weights in `Regression`. It derives from the basis, so adjacent levels are correlated.
PRIOR_COVARIANCE = block_diag(
    2.25 * (CONSTRAINT_BASIS @ CONSTRAINT_BASIS.T)[:LEVEL_COUNT, :LEVEL_COUNT] + np.eye(LEVEL_COUNT) / 1000, 1 / 3
)
INTERCEPT_PRIOR_VARIANCE = 100.0
MAX_NEWTON_ITERATIONS = 25


@dataclass
class Weights:
    # A row for each field: the weight of each level, then the coefficient of `Comparison.log_frequency`.
    table: FloatArray
    # The log-odds of a pair whose fields are all missing.
    intercept: float

    def compute_field_weights(self, field_index: int, comparison: Comparison) -> FloatArray:
        row = self.table[field_index].astype(np.float32)
        weights = (GRADE_TO_LEVELS @ row[:LEVEL_COUNT]).take(comparison.grade)
        weights += comparison.log_frequency * (row[LEVEL_COUNT] * LOG_FREQUENCY_UNIT)
        weights *= comparison.novelty * NOVELTY_UNIT
        return np.asarray(weights)

    def compute_log_odds(self, comparisons: list[Comparison]) -> FloatArray:
        total = np.full(len(comparisons[0].grade), self.intercept, np.float32)
        for field_index, comparison in enumerate(comparisons):
            total += self.compute_field_weights(field_index, comparison)
        return total

    def to_vector(self) -> FloatArray:
        return np.append(self.table, self.intercept)


def project_to_monotone_weights(target: FloatArray, basis: FloatArray, precision: FloatArray) -> FloatArray:
    """Return the non-negative combination of the columns of `basis` nearest to `target`, in the `precision` norm."""
    scale = np.linalg.cholesky(precision).T
    return np.asarray(basis @ nnls(scale @ basis, scale @ target, maxiter=100 * len(target))[0])


class Regression:
    """Constrained logistic regression over a sample of pairs, with a Gaussian prior centered on `prior`.

    Unlike per-field estimates, it accounts for correlated fields: two variants of a product have both a similar title
    and a similar article number, which is one piece of evidence.
    """

    def __init__(self, prior: Weights, comparisons: list[Comparison], sample_weights: FloatArray) -> None:
        self.prior_mean, self.sample_weights = prior.to_vector(), sample_weights.astype(np.float32)
        blocks = [
            np.column_stack([GRADE_TO_LEVELS[comparison.grade], comparison.log_frequency * LOG_FREQUENCY_UNIT])
            * (comparison.novelty * NOVELTY_UNIT)[:, None]
            for comparison in comparisons
        ]
        features = np.column_stack([*blocks, np.ones(len(sample_weights), np.float32)])
        self.used_columns = np.flatnonzero(features.any(axis=0))
        self.features = np.ascontiguousarray(features[:, self.used_columns])
        field_precisions = [np.linalg.inv(PRIOR_COVARIANCE)] * len(comparisons)
        self.prior_precision = block_diag(*field_precisions, 1 / INTERCEPT_PRIOR_VARIANCE)
        self.basis = block_diag(*[CONSTRAINT_BASIS] * len(comparisons), [1, -1])

    def refit_weights(self, initial: Weights, targets: FloatArray) -> Weights:
        """Fit the probabilities `targets` by Newton's method, projecting each step onto the constraints."""
        vector, targets = initial.to_vector(), targets.astype(np.float32)
        for _ in range(MAX_NEWTON_ITERATIONS):
            predicted = expit(self._compute_log_odds(vector))
            gradient, hessian = self.prior_precision @ (vector - self.prior_mean), self.prior_precision.copy()
            gradient[self.used_columns] += (self.sample_weights * (predicted - targets)) @ self.features
            scaled = self.features * np.sqrt(self.sample_weights * predicted * (1 - predicted))[:, None]
            hessian[np.ix_(self.used_columns, self.used_columns)] += scaled.T @ scaled
            unconstrained = vector - np.linalg.solve(hessian, gradient)
            step = project_to_monotone_weights(unconstrained, self.basis, hessian) - vector
            loss = self._compute_loss(vector, targets)
            while -gradient @ step > 0.1 and self._compute_loss(vector + step, targets) > loss:
                step /= 2
            vector = vector + step
            if -gradient @ step < 1:
                break
        return Weights(vector[:-1].reshape(initial.table.shape), float(vector[-1]))

    def _compute_log_odds(self, vector: FloatArray) -> FloatArray:
        # Clipped, because subnormal probabilities make every later multiplication slow.
        return np.asarray(self.features @ vector[self.used_columns].astype(np.float32)).clip(-30, 30)

    def _compute_loss(self, vector: FloatArray, targets: FloatArray) -> float:
        log_odds, deviation = self._compute_log_odds(vector), vector - self.prior_mean
        cross_entropy = self.sample_weights * (np.log1p(np.exp(log_odds)) - targets * log_odds)
        return float(cross_entropy.sum(dtype=float) + deviation @ self.prior_precision @ deviation / 2)
