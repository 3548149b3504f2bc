"""The array types of the engine, and the operations on them that NumPy and SciPy lack."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

IntArray = NDArray[np.integer[Any]]
FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]


def build_incidence_matrix(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a matrix with a 1 at each (row, column). Repeated coordinates still give 1."""
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    return binarize_matrix(sparse.csr_array((np.ones(len(rows), np.float32), coordinates), shape=shape))


def binarize_matrix(matrix: sparse.csr_array) -> sparse.csr_array:
    """Sort the indices of `matrix` and set each stored entry to 1, in place."""
    matrix.sort_indices()
    matrix.data[:] = 1
    return matrix


def get_entry_rows(matrix: sparse.csr_array) -> IntArray:
    """Return the row index of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def count_column_entries(matrix: sparse.csr_array) -> IntArray:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def has_entries(matrix: sparse.csr_array, rows: IntArray, columns: IntArray) -> BoolArray:
    return np.asarray(matrix[rows, columns] > 0) if len(rows) else np.zeros(0, bool)


def compute_row_products(matrix: sparse.csr_array, left: IntArray, right: IntArray) -> FloatArray:
    """Return the dot product of rows `left[i]` and `right[i]`, for each i."""
    products = np.zeros(len(left), np.float32)
    if matrix.nnz:
        for batch in iter_slices(len(left), 20_000):
            products[batch] = matrix[left[batch]].multiply(matrix[right[batch]]).sum(axis=1)
    return products


def label_components(node_count: int, left: IntArray, right: IntArray) -> IntArray:
    """Return each node's connected component, in the undirected graph with edges (`left[i]`, `right[i]`)."""
    graph = build_incidence_matrix(left, right, (node_count, node_count))
    labels: IntArray = connected_components(graph, directed=False)[1]
    return labels


def map_in_threads[T, R](function: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
    """Use a thread for each core. NumPy, SciPy, Polars and RapidFuzz release the GIL."""
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        return list(executor.map(function, arguments))


def iter_slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))


def pack_pairs(high: IntArray, low: IntArray) -> IntArray:
    """Pack two 32-bit integers into one 64-bit integer, which sorts by `high` and then by `low`."""
    return high.astype(np.int64) << 32 | low


def pack_unordered_pairs(left: IntArray, right: IntArray) -> IntArray:
    return pack_pairs(np.minimum(left, right), np.maximum(left, right))


def unpack_pairs(packed: IntArray) -> tuple[IntArray, IntArray]:
    return (packed >> 32).astype(np.int32), (packed & 0xFFFFFFFF).astype(np.int32)


def sort_unique(values: IntArray) -> IntArray:
    """Equivalent to `np.unique`, whose hash table is slower than a sort on millions of integers."""
    ordered = np.sort(values)
    return np.asarray(ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0])


def compute_dense_ranks(values: IntArray) -> IntArray:
    """Return each value's index among the sorted distinct values."""
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def scramble_integers(values: IntArray) -> IntArray:
    """Return a multiplicative (Fibonacci) hash of each value. Its high bits are the well-mixed ones."""
    return values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def mask_group_heads(groups: IntArray, count: int) -> BoolArray:
    """Return a mask of the first `count` entries in each run of equal values of `groups`."""
    mask = np.ones(len(groups), bool)
    mask[count:] = groups[count:] != groups[:-count]
    return mask
