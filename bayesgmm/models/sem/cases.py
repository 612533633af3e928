"""A table with one row per person to the checked people that a model uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgmm.data.codes import as_numbers, refuse_missing_codes
from bayesgmm.data.panel import left_out_text
from bayesgmm.errors import DataError


def floats(column: pd.Series) -> np.ndarray:
    """Finite numbers, with NaN for gaps."""
    if column.dtype.kind in "mM":
        raise DataError(
            f"Column {column.name!r} holds dates or durations. Turn them into numbers, such as years."
        )
    numeric = (
        column
        if pd.api.types.is_numeric_dtype(column)
        else pd.to_numeric(column.astype(object), errors="coerce")
    )
    values = numeric.to_numpy(float, na_value=np.nan)
    if (bad := pd.notna(column.array) & ~np.isfinite(values)).any():
        raise DataError(
            f"Column {column.name!r} has the value {column[bad].tolist()[0]!r} in row {column.index[bad][0]}. It must "
            "hold finite numbers: recode that value (categories as 0/1 columns) or leave it empty."
        )
    return values


def numbers(data: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """People by columns of `floats`, none of which holds a code for a missing value."""
    matrix = np.empty((len(data), len(names)))
    for j, name in enumerate(names):
        matrix[:, j] = floats(column := as_numbers(data[name]))
        refuse_missing_codes(column)
    return matrix


def refuse_constant(matrix: np.ndarray, names: Sequence[str], where: str = "") -> None:
    """Refuse a column that does not vary."""
    for name, column in zip(names, matrix.T, strict=True):
        seen = column[~np.isnan(column)]
        if not len(seen) or seen.min() == seen.max():
            found = f"is {seen[0]:g} for everyone" if len(seen) else "is empty"
            raise DataError(f"Column {name!r} {found}{where}. Take it out of the model.")


@dataclass(frozen=True)
class Cases:
    """The people used, in an order set by their values alone.

    Attributes
    ----------
    rows : ndarray
        Their positions in the user's table.
    ids : Index
        Their labels in its index; or their positions, where those labels repeat.
    """

    rows: np.ndarray
    ids: pd.Index
    left_out: dict[str, int]

    @classmethod
    def choose(cls, data: pd.DataFrame, values: np.ndarray, unusable: dict[str, np.ndarray]) -> "Cases":
        """Leave out the rows that each mask marks, and count them by reason."""
        keep, left_out = np.ones(len(data), bool), {}
        for reason, bad in unusable.items():
            if count := int((keep & bad).sum()):
                left_out[reason] = count
            keep &= ~bad
        if not keep.any():
            reasons = left_out_text(left_out) or "the table is empty"
            raise DataError(f"Nobody can be used ({reasons}). Check the model's columns.")
        rows = np.flatnonzero(keep)[np.lexsort(values[keep].T)]
        return cls(rows, data.index[rows] if data.index.is_unique else pd.Index(rows), left_out)

    def hashes(self, table: pd.DataFrame) -> pd.Series:
        """A hash by id of a table with a row per person, whatever the order of its columns."""
        return pd.util.hash_pandas_object(table.sort_index(axis=1), index=False).set_axis(self.ids)

    def describe(self, incomplete: int) -> str:
        """How many people are used, and who is not."""
        text = f"{len(self.ids):,} people" + f", {incomplete:,} of them with gaps" * (incomplete > 0)
        reasons = left_out_text(self.left_out)
        return f"{text}. Left out: {reasons}" if reasons else text
