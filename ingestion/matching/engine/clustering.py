"""Forms clusters from scored pairs and decisions, assigns their stable ids, and selects the pairs to review."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import logit

from ingestion.matching.engine.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    build_incidence_matrix,
    compute_dense_ranks,
    compute_row_products,
    label_components,
    pack_unordered_pairs,
    scramble_integers,
    unpack_pairs,
)
from ingestion.matching.engine.scoring import Scores

# A pair votes on a merge with its log-odds, clipped to this range: one clear non-match outweighs two matches.
MIN_VOTE, MAX_VOTE = -6.5, 3.0
# Two clusters merge only if their pair probabilities sum to this fraction of the number of possible pairs.
MIN_SUPPORT = 0.4
# Blocking omits pairs, so at most this many count as possible for each record of the smaller cluster.
MAX_PAIRS_PER_RECORD = 4


@dataclass
class _ClusterEdges:
    """Pairs of clusters, each with totals over the record pairs between the two."""

    left: IntArray
    right: IntArray
    probability_sums: FloatArray
    vote_sums: FloatArray
    match_counts: FloatArray

    def __getitem__(self, mask: BoolArray) -> _ClusterEdges:
        return _ClusterEdges(*(column[mask] for column in vars(self).values()))

    def contract_nodes(self, labels: IntArray) -> _ClusterEdges:
        """Replace each node `n` with `labels[n]`, drop the self-loops and sum the parallel edges."""
        edges = self[labels[self.left] != labels[self.right]]
        keys, groups = np.unique(pack_unordered_pairs(labels[edges.left], labels[edges.right]), return_inverse=True)
        columns = edges.probability_sums, edges.vote_sums, edges.match_counts
        totals = (np.asarray(np.bincount(groups, column), float) for column in columns)
        return _ClusterEdges(*unpack_pairs(keys), *totals)


def form_clusters(scores: Scores, *, threshold: float, same: IntArray, different: IntArray) -> IntArray:
    """Return each record's cluster label. `same` and `different` have a row of two record indices for each decision.

    Clustering is agglomerative. A merge depends on all pairs between two clusters, and the most probable merge comes
    first. An ambiguous record therefore joins one of the clusters that it resembles, and does not chain them.
    """
    record_count = len(scores.ids)
    labels = label_components(record_count, same[:, 0], same[:, 1])
    edges = _build_record_edges(scores, threshold, different).contract_nodes(labels)
    while len(edges.left):
        sizes = np.bincount(labels, minlength=record_count)
        pair_counts = sizes[edges.left] * sizes[edges.right]
        max_pair_counts = MAX_PAIRS_PER_RECORD * np.minimum(sizes[edges.left], sizes[edges.right])
        min_sums = MIN_SUPPORT * min(2 * threshold, 1) * np.minimum(pair_counts, max_pair_counts)
        has_match = edges.match_counts > 0
        eligible = np.flatnonzero(has_match & (edges.vote_sums >= 0) & (edges.probability_sums >= min_sums))
        if scores.unique_sources:
            sources = build_incidence_matrix(labels, scores.sources, (record_count, scores.sources.max() + 1))
            eligible = eligible[compute_row_products(sources, edges.left[eligible], edges.right[eligible]) == 0]
        strengths = (edges.probability_sums / pair_counts)[eligible]
        merged = eligible[_mask_mutual_best_edges(edges.left[eligible], edges.right[eligible], strengths, record_count)]
        parents = np.arange(record_count)
        parents[edges.right[merged]] = edges.left[merged]
        labels = parents[labels]
        # A component with no eligible edge in this round has none in later rounds, so its edges are dropped.
        components = label_components(record_count, edges.left[has_match], edges.right[has_match])
        is_active = np.bincount(components[edges.left[eligible]], minlength=record_count) > 0
        is_kept = is_active[components[edges.left]] & (components[edges.left] == components[edges.right])
        edges = edges[is_kept].contract_nodes(parents)
    return compute_dense_ranks(labels)


def _build_record_edges(scores: Scores, threshold: float, different: IntArray) -> _ClusterEdges:
    # With `threshold` below 0.5, its own matches would vote against a merge unless the votes are shifted.
    votes = (logit(scores.probabilities) - min(logit(threshold), 0)).clip(MIN_VOTE, MAX_VOTE)
    votes[scores.near_miss & (scores.probabilities < threshold)] = MIN_VOTE
    probabilities = np.append(scores.probabilities, np.zeros(len(different)))
    return _ClusterEdges(
        left=np.append(scores.left, different[:, 0]),
        right=np.append(scores.right, different[:, 1]),
        probability_sums=probabilities,
        vote_sums=np.append(votes, np.full(len(different), -np.inf)),
        match_counts=(probabilities >= threshold).astype(float),
    )


def _mask_mutual_best_edges(left: IntArray, right: IntArray, strengths: FloatArray, node_count: int) -> BoolArray:
    """Return a mask of the edges that are the strongest at both of their nodes."""
    # Ties are broken by hash: in index order, a path of equal edges would merge one edge in each round.
    hashes = scramble_integers(pack_unordered_pairs(left, right))
    ranks = np.empty(len(left), np.int64)
    ranks[np.lexsort((hashes, -strengths))] = np.arange(len(left))
    best_ranks = np.full(node_count, len(left))
    np.minimum.at(best_ranks, left, ranks)
    np.minimum.at(best_ranks, right, ranks)
    return np.asarray((best_ranks[left] == ranks) & (best_ranks[right] == ranks))


def inherit_ids(labels: IntArray, previous_ids: IntArray) -> IntArray:
    """Return the id that each cluster keeps, or 0. `previous_ids` has each record's previous cluster id, or 0.

    An id goes to the cluster with most of its records. Ties go to the smaller cluster, and then to the older id.
    """
    records = pl.DataFrame({"label": labels, "id": previous_ids}).with_columns(size=pl.len().over("label"))
    overlaps = records.filter(pl.col("id") > 0).group_by("label", "id", "size").len()
    overlaps = overlaps.sort("len", "size", "id", "label", descending=[True, False, False, False])
    ids = np.zeros(labels.max(initial=-1) + 1, np.int64)
    while len(overlaps):
        assigned = overlaps.filter(pl.col("label").is_first_distinct() & pl.col("id").is_first_distinct())
        ids[assigned["label"].to_numpy()] = assigned["id"].to_numpy()
        for column in "label", "id":
            overlaps = overlaps.join(assigned, on=column, how="anti", maintain_order="left")
    return ids


def select_review_pairs(scores: Scores, labels: IntArray, *, threshold: float, different: IntArray) -> IntArray:
    """Return the index of the most probable pair between each two clusters, if it reaches `threshold`.

    Two clusters that a pair in `different` separates are skipped.
    """
    cluster_pairs = pack_unordered_pairs(labels[scores.left], labels[scores.right])
    is_decided = np.isin(cluster_pairs, pack_unordered_pairs(labels[different[:, 0]], labels[different[:, 1]]))
    is_uncertain = (scores.probabilities >= threshold) & (labels[scores.left] != labels[scores.right])
    indices = np.flatnonzero(is_uncertain & ~is_decided)
    indices = indices[np.argsort(-scores.probabilities[indices], kind="stable")]
    return indices[np.sort(np.unique(cluster_pairs[indices], return_index=True)[1])]
