"""The user's predictors as one row of numbers each, with a column per person."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.data.codes import refuse_missing_codes
from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import refuse_changes, require_frame
from bayesgmm.errors import DataError, ModelError
from bayesgmm.models.base import Model
from bayesgmm.models.mixed_response import MixedResponse
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.sem.cases import floats
from bayesgmm.models.sem.model import SEM

MAX_LEVELS, MAX_PREDICTORS = 5000, 5000
type TreeModel = SEM | MixedResponse | GrowthMixture


@dataclass(frozen=True)
class Predictor:
    """How one column is read. `levels` is None for numbers; categories are coded by their place in it."""

    name: str
    ordered: bool
    levels: list[Any] | None

    @classmethod
    def of(cls, column: pd.Series) -> "Predictor":
        """Numbers and ordered categories are ordered; text, booleans and other categories are not."""
        column, name = column.infer_objects(), column.name
        if column.dtype.kind in "iufmM":
            floats(column)
            refuse_missing_codes(column)
            return cls(name, True, None)
        factor = pd.Categorical(column if column.dtype != object else column.map(_plain, na_action="ignore"))
        levels = [_plain(level) for level in factor.remove_unused_categories().categories.tolist()]
        if factor.ordered:
            return cls(name, True, [_plain(level) for level in factor.categories.tolist()])
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"Column {name!r} has {len(levels):,} categories; the limit is {MAX_LEVELS:,}. If it is an id, leave "
                "it out. If it holds numbers, convert it."
            )
        return cls(name, False, levels if column.dtype != object else sorted(levels, key=str))

    def encode(self, people: pd.DataFrame) -> np.ndarray:
        """Numbers or level codes, with NaN for gaps and for levels that are new."""
        if self.levels is None:
            return floats(people[self.name])
        codes, found = pd.factorize(people[self.name])
        place = {key: n for form in (str, _plain) for n, key in enumerate(map(form, self.levels))}
        known = [place.get(_plain(level), place.get(str(level), np.nan)) for level in found.tolist()]
        if new := [level for level, code in zip(found.tolist(), known, strict=True) if np.isnan(code)]:
            warnings.warn(
                f"Column {self.name!r} has new levels, {new[:5]}. They are routed as missing.", stacklevel=5
            )
        return np.array([*known, np.nan], float)[codes]


def _plain(level: Any) -> Any:
    return level if isinstance(level, str | int | float) else str(level)


def person_rows(model: Model, data: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Some columns with one row per person. Long data are indexed by id, and must not vary within a person."""
    require_columns(names, require_frame(data).columns, "the tree")
    if not isinstance(model, GrowthMixture) or model.subject not in data:
        return data[list(names)]
    by_person = data.groupby(model.subject, sort=False, observed=True)[list(names)]
    people = by_person.first()
    for name, changes in (by_person.nunique() > 1).items():
        refuse_changes(name, changes.index[changes], "Use its first value or its mean.")
    people.attrs = data.attrs
    return people


def own_rows(model: TreeModel, names: Sequence[str]) -> pd.DataFrame:
    """Some columns for the people whom the model uses, in the order of its ids."""
    people = person_rows(model, model.data, names)
    return people.loc[model.ids] if isinstance(model, GrowthMixture) else people.iloc[model.cases.rows]


def read_predictors(model: Model, names: Iterable[str] | str) -> list[Predictor]:
    """Check the model and the columns that may split it."""
    if not isinstance(model, SEM | MixedResponse | GrowthMixture):
        raise ModelError(
            f"A tree needs an SEM, a MixedResponse or a GrowthMixture, not a {type(model).__name__}. "
            "For a fit, pass fit.model."
        )
    if isinstance(names, pd.DataFrame) or not isinstance(names, Iterable):
        raise ModelError("predictors must be a list of columns of the model's data, such as ['sex', 'age'].")
    unique = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not 0 < len(unique) <= MAX_PREDICTORS:
        raise ModelError(f"predictors has {len(unique):,} names. Give from 1 to {MAX_PREDICTORS:,}.")
    if isinstance(model, GrowthMixture):
        taken = [model.outcome, model.subject]
    else:
        taken = model.responses if isinstance(model, MixedResponse) else model.table.outcomes
    for name in (name for name in unique if name in taken):
        raise ModelError(
            f"Column {name!r} is an outcome of the model or its id, so it cannot also be a predictor."
        )
    people = own_rows(model, unique)
    return [Predictor.of(people[name]) for name in unique]


def encode(predictors: Sequence[Predictor], people: pd.DataFrame) -> np.ndarray:
    """Predictors by people. A predictor that the table lacks is all NaN."""
    return np.array(
        [each.encode(people) if each.name in people else np.full(len(people), np.nan) for each in predictors]
    )
