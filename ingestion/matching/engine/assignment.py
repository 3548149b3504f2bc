"""Match probabilities under the constraint that a record has at most one match in each other source."""

import numpy as np

from ingestion.matching.engine.arrays import FloatArray, IntArray, compute_dense_ranks, pack_pairs
from ingestion.matching.engine.fields import SMOOTHING_COUNT

PROPAGATION_ITERATIONS = 10
# A pair below these log-odds is left out of belief propagation.
NEGLIGIBLE_LOG_ODDS = -10


class OneToOneAssignment:
    def __init__(self, left: IntArray, right: IntArray, sources: IntArray) -> None:
        """`sources` has each record's source index. Each pair must satisfy `sources[left] < sources[right]`."""
        # A slot is a (record, other source) pair. The constraint allows at most one match in each slot.
        self.slots = (
            compute_dense_ranks(pack_pairs(left, sources[right])),
            compute_dense_ranks(pack_pairs(right, sources[left])),
        )
        _, first_pairs, self.source_pairs = np.unique(
            pack_pairs(sources[left], sources[right]), return_index=True, return_inverse=True
        )
        self.source_sizes = np.bincount(sources)[[sources[left[first_pairs]], sources[right[first_pairs]]]]

    def compute_probabilities(self, log_odds: FloatArray) -> FloatArray:
        """Return each pair's marginal probability over one-to-one assignments, by belief propagation."""
        odds = np.exp(log_odds.clip(-30, 25), dtype=float)
        active = np.flatnonzero(log_odds > NEGLIGIBLE_LOG_ODDS)
        active_odds, left_slots, right_slots = odds[active], *(slots[active].astype(np.intp) for slots in self.slots)
        right_messages: FloatArray = np.ones(len(active))
        for _ in range(PROPAGATION_ITERATIONS):
            left_messages = _compute_messages(left_slots, active_odds * right_messages)
            right_messages = _compute_messages(right_slots, active_odds * left_messages)
        odds[active] *= left_messages * right_messages
        return np.asarray(odds / (1 + odds))

    def compute_prior_adjustment(self, probabilities: FloatArray) -> FloatArray:
        """Return the log-odds that each pair gains because few records of its two sources remain unmatched."""
        sizes = self.source_sizes + SMOOTHING_COUNT
        unmatched_fractions = np.maximum(sizes - np.bincount(self.source_pairs, probabilities), SMOOTHING_COUNT) / sizes
        return np.asarray(-np.log(unmatched_fractions).sum(axis=0)[self.source_pairs], np.float32)


def _compute_messages(slots: IntArray, odds: FloatArray) -> FloatArray:
    """Return, for each pair, the probability that no other pair occupies its slot."""
    competing_odds: FloatArray = np.asarray(np.bincount(slots, odds), float).take(slots)
    competing_odds -= odds
    competing_odds += 1
    return np.reciprocal(competing_odds, out=competing_odds)
