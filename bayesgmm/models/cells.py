"""The within-class likelihood where rows are independent given the class.

People with equal data are merged into patterns. Where (design row, outcome) cells repeat, the density is
evaluated once for each and summed into patterns by a count matrix, or looked up where that matrix would be large.
Otherwise rows are laid out in runs.
"""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from bayesgmm.data.panel import Panel
from bayesgmm.data.patterns import distinct_histories, distinct_rows, pad, padded_size
from bayesgmm.families.base import Family, Tensor, Tensors
from bayesgmm.models.graph import total

# One density costs about as much as this many entries of the count matrix, for the usual few classes.
_ENTRIES_PER_DENSITY = 100
_MOST_ENTRIES = 600_000  # a larger count matrix leaves the processor's cache, and look-ups are then faster
_MOST_LOOKUPS = 60


def prepare(
    panel: Panel, family: Family, designs: Mapping[str, np.ndarray], label: np.ndarray, *, runs: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """The input arrays, one person of each pattern, and each person's pattern.

    `designs` are rows by columns. People with different `label` are never merged. `runs` rules out the count matrix.
    """
    columns = {"y": panel.y[:, None], "offset": family.offset(panel)[:, None], **designs}
    first_row, cell = distinct_rows(column for matrix in columns.values() for column in matrix.T)
    first_person, pattern = distinct_histories(cell, panel.starts, label)
    rows = np.flatnonzero(np.isin(panel.person, first_person))
    owner, patterns = pattern[panel.person[rows]], padded_size(max(len(first_person), panel.room[1]))
    arrays = {"constant": np.bincount(owner, family.constant(panel.y[rows]), patterns)}
    entries, longest = len(first_row) * patterns, np.bincount(owner).max()
    if not runs and entries > _MOST_ENTRIES and longest <= _MOST_LOOKUPS and 4 * len(first_row) < len(rows):
        source = pad(first_row, repeat=True, least=panel.room[0])
        arrays["lookup"] = np.full((longest, patterns), len(source), np.int32)
        arrays["lookup"][_places(owner), owner] = cell[rows]
    elif not runs and entries + _ENTRIES_PER_DENSITY * (len(first_row) - len(rows)) < 20_000:
        source = pad(first_row, repeat=True, least=panel.room[0])
        arrays["counts"] = np.zeros((len(source), patterns))
        np.add.at(arrays["counts"], (cell[rows], owner), 1)
    else:
        source = _in_runs(rows, owner, patterns, arrays)
    for name, matrix in columns.items():
        same = (matrix == matrix[0]).all() and name not in ("y", "eta")
        arrays[f"rows_{name}"] = np.ascontiguousarray((matrix[:1] if same else matrix[source]).T)
    return arrays, first_person, pattern


def _places(owner: np.ndarray) -> np.ndarray:
    """Each row's place among its pattern's rows."""
    return np.arange(len(owner)) - np.searchsorted(owner, owner)


def _in_runs(rows: np.ndarray, owner: np.ndarray, patterns: int, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Lay rows out as places by runs. A pattern takes several runs only where padding would cost more."""
    lengths, place = np.bincount(owner), _places(owner)
    if lengths.max() * owner.max() <= 2 * len(rows):
        length, run, runs = int(lengths.max()), owner, patterns
    else:
        length = max(len(rows) // (int(owner.max()) + 1), 2)
        run = np.cumsum(place % length == 0) - 1
        arrays["run_owner"] = pad(owner[place % length == 0], repeat=True)
        runs = len(arrays["run_owner"])
    source, arrays["present"] = np.full((length, runs), rows[0]), np.zeros((length, runs))
    source[place % length, run], arrays["present"][place % length, run] = rows, 1
    return source.ravel()


def within(family: Family, data: Tensors, coefficients: Tensors, classes: int) -> Tensor:
    """Classes by patterns. `coefficients` holds, for each design, a matrix of classes by columns."""
    return summed(family.logp(data["rows_y"], *predictors(data, coefficients)), data, classes)


def predictors(data: Tensors, coefficients: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
    """The linear predictor and the further parameters: classes (or one) by cells (or one)."""
    values = {name: pt.dot(matrix, data[f"rows_{name}"]) for name, matrix in coefficients.items()}
    return values.pop("eta") + data["rows_offset"], values


def summed(logp: Tensor, data: Tensors, count: int) -> Tensor:
    """From `count` rows of log-densities by cells, to as many of log-likelihoods by patterns."""
    if "counts" in data:
        return pt.dot(logp, data["counts"]) + data["constant"]
    if "lookup" in data:
        # The extra column serves places without a row. XLA is fastest with one look-up per place.
        table, lookup = pt.concatenate([logp, np.zeros((count, 1))], axis=1), data["lookup"]
        return (
            total(table[:, lookup[j]] for j in range(len(lookup.get_value(borrow=True)))) + data["constant"]
        )
    runs = Runs(data, count)
    return runs.total(runs.laid(logp)) + data["constant"]


class Runs:
    """Moves values between patterns and their rows, which stand as places by runs on the last two axes."""

    def __init__(self, data: Tensors, classes: int) -> None:
        self.data, self.classes, self.owner = data, classes, data.get("run_owner")

    def laid(self, values: Tensor) -> Tensor:
        """From classes (or one) by cells (or one)."""
        if values.type.shape[1] == 1:
            return values[:, :, None]
        places = len(self.data["present"].get_value(borrow=True))
        return values.reshape((1 if values.type.shape[0] == 1 else self.classes, places, -1))

    def total(self, values: Tensor) -> Tensor:
        """Each pattern's sum over its rows."""
        by_run = (values * self.data["present"]).sum(axis=-2)
        if self.owner is None:
            return by_run
        empty = pt.zeros_like(by_run[..., 0, None] + self.data["constant"])
        return pt.inc_subtensor(empty[..., self.owner], by_run)

    def spread(self, values: Tensor) -> Tensor:
        """Each row's value of its pattern."""
        return (values if self.owner is None else values[..., self.owner])[..., None, :]
