"""A table to the checked cases that `explore` learns from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgmm.data.panel import require_frame
from bayesgmm.errors import DataError
from bayesgmm.screening.folds import make_folds
from bayesgmm.screening.methods import Training
from bayesgmm.screening.predictors import Predictors, column_names, encode, named_like_an_id, tidy

MIN_PEOPLE = 20
MAX_OUTCOME_LEVELS = 20
MIN_PER_LEVEL = 5


@dataclass(frozen=True)
class Cases:
    """Rows with a known outcome, in an order set by their values alone.

    Attributes
    ----------
    y : ndarray
        One column of numbers, or one indicator column per level.
    outputs : list of str
        The names of the columns of `y`.
    person : ndarray
        Rows that share a number share a fold. `subject` is the column that says so, if there is one.
    rows : ndarray
        Each case's position in the user's table.
    """

    predictors: Predictors
    outcome: str
    y: np.ndarray
    outputs: list[str]
    person: np.ndarray
    subject: str | None
    rows: np.ndarray
    left_out: int

    def training(self, rng: np.random.Generator, rows: np.ndarray | slice = slice(None)) -> Training:
        """Some of the cases, with folds for tuning."""
        y = self.y[rows]
        return Training(self.predictors.x[rows], y, make_folds(y, self.person[rows], 4, rng), rng)


def build_cases(
    data: pd.DataFrame, outcome: str, predictors: Iterable[str] | None, subject: str | None
) -> Cases:
    """Check the columns, and keep the rows whose outcome is known."""
    column_names([outcome], require_frame(data), "outcome")
    names = column_names(data.columns.drop(outcome) if predictors is None else predictors, data, "predictors")
    rows = np.flatnonzero(data[outcome].notna())
    known = data.iloc[rows].reset_index(drop=True)
    subject = _repeating_id(known.drop(columns=outcome)) if subject is None else subject
    person = np.arange(len(known)) if subject is None else _people(known, subject)
    if len(np.unique(person)) < MIN_PEOPLE:
        raise DataError(
            f"Column {outcome!r} is known for {len(np.unique(person))} independent cases. "
            f"Cross-validation needs at least {MIN_PEOPLE}."
        )
    values = tidy(known[outcome])
    y, outputs = _targets(values, person)
    roles = {subject: "it identifies the people", outcome: "it is the outcome"}
    set_aside = {name: roles[name] for name in names if name in roles}
    usable = known[[name for name in names if name not in set_aside]]
    encoded = encode(usable, values.to_frame("the outcome"), set_aside)
    order = np.lexsort(np.vstack([y.T, encoded.x.T]))
    person = pd.factorize(person[order])[0]
    return Cases(
        encoded.take(order), outcome, y[order], outputs, person, subject, rows[order], len(data) - len(rows)
    )


def _repeating_id(data: pd.DataFrame) -> str | None:
    """The finest id column that marks several rows as one person's."""
    counts = {
        name: values.nunique()
        for name, values in data.items()
        if named_like_an_id(values) and values.notna().all()
    }
    repeating = {name: count for name, count in counts.items() if MIN_PEOPLE <= count < len(data)}
    return max(repeating, key=repeating.__getitem__, default=None)


def _people(data: pd.DataFrame, subject: str) -> np.ndarray:
    column_names([subject], data, "subject")
    if data[subject].isna().any():
        raise DataError(f"Column {subject!r} has empty values. Give every row an id, or drop the row.")
    return pd.factorize(data[subject])[0]


def _targets(values: pd.Series, person: np.ndarray) -> tuple[np.ndarray, list[str]]:
    name, distinct = values.name, values.nunique()
    if values.dtype.kind in "mM":
        raise DataError(f"The outcome {name!r} holds dates or durations. Turn them into numbers.")
    if distinct < 2:
        raise DataError(f"The outcome {name!r} is always {values.tolist()[0]!r}. Choose one that varies.")
    if values.dtype.kind == "f" and distinct > 2:
        return values.to_numpy()[:, None], [str(name)]
    if distinct > MAX_OUTCOME_LEVELS:
        raise DataError(
            f"The outcome {name!r} has {distinct} levels, such as {values.iloc[0]!r}. Merge them to "
            f"{MAX_OUTCOME_LEVELS} or fewer, or convert the column to numbers."
        )
    factor = pd.Categorical(values)
    levels = [f"{level:.12g}" if isinstance(level, float) else str(level) for level in factor.categories]
    people = pd.Series(person).groupby(factor.codes).nunique()
    if people.min() < MIN_PER_LEVEL:
        raise DataError(
            f"The outcome {name!r} is {levels[people.argmin()]!r} in only {people.min()} independent case(s); each "
            f"level needs {MIN_PER_LEVEL}. Merge that level with another, or drop its rows."
        )
    return np.eye(distinct)[factor.codes], [f"P({name} = {level})" for level in levels]
