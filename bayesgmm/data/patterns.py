"""Finding equal rows and equal people, so that each distinct thing is computed once."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd


def distinct_rows(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some equally long columns, exactly and in linear time.

    Returns the first row of each kind, and each row's kind.
    """
    kind: np.ndarray = np.zeros(1, np.int64)
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kind = pd.factorize(kind * len(values) + codes)[0]
    return _firsts(kind), kind


def distinct_histories(
    cell: np.ndarray, starts: np.ndarray, label: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number the people with the same label and the same run of cells. Returns as `distinct_rows` does."""
    raw, width = cell.astype(np.int64).tobytes(), 8
    edges = (np.append(starts, len(cell)) * width).tolist()
    runs = np.array([raw[start:end] for start, end in pairwise(edges)], dtype=object)
    return distinct_rows([runs, label])


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts` and have these lengths, one after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def _firsts(kind: np.ndarray) -> np.ndarray:
    # factorize numbers kinds in order of appearance, so each is new where the running maximum rises.
    return np.flatnonzero(np.diff(np.maximum.accumulate(kind), prepend=-1))


def padded_size(size: int) -> int:
    """Round a length up to one of a few sizes, so that similar data share compiled code."""
    step = max(16, 1 << max(size.bit_length() - (2 if size < 1024 else 5), 0))
    return -(-size // step) * step


def pad(array: np.ndarray, *, repeat: bool = False, least: int = 0) -> np.ndarray:
    """Extend the last axis to a `padded_size`, with zeros or with copies of its last entry."""
    length = array.shape[-1]
    widths = [(0, 0)] * (array.ndim - 1) + [(0, padded_size(max(length, least)) - length)]
    return np.pad(array, widths, mode="edge") if repeat else np.pad(array, widths)
