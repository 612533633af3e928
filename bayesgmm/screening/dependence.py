"""What a fitted learner does with its predictors: importance, partial dependence and interactions."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched, combinations, product

import numpy as np
import pandas as pd

from bayesgmm.errors import ModelError
from bayesgmm.screening.methods import Model
from bayesgmm.screening.predictors import Predictors

Predict = Callable[[np.ndarray], np.ndarray]
_BATCH_CELLS = 2_000_000


def squared_error(predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each case's squared error. For levels, half the sum over them: the usual Brier score if there are two."""
    return ((predicted - y) ** 2).sum(axis=-1) / min(y.shape[-1], 2)


def permutation_importance(
    model: Model, x: np.ndarray, y: np.ndarray, owner: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The rise in mean error on unseen cases when each predictor in turn takes other cases' values."""
    order = rng.permutation(len(x))[:1000]
    shifts = np.arange(
        1, 1 + int(np.clip(min(400, _BATCH_CELLS // 20 // x.shape[1]) // len(x), 1, len(x) - 1 or 1))
    )
    rows, donors = np.tile(order, len(shifts)), np.concatenate([np.roll(order, shift) for shift in shifts])
    used, cases = np.unique(owner[model.used]), x[rows]
    changes = [
        (columns, x[np.ix_(donors, columns)]) for columns in (np.flatnonzero(owner == j) for j in used)
    ]
    before = squared_error(model.predict(cases), y[rows]).mean()
    rise = np.zeros(owner[-1] + 1)
    rise[used] = [
        squared_error(after, y[rows]).mean() - before for after in _changed(model.predict, cases, changes)
    ]
    return rise


def partial_dependence(
    predict: Predict, predictors: Predictors, names: Sequence[str], outputs: Sequence[str]
) -> pd.DataFrame:
    """The mean prediction with one or two predictors set to each of a grid of values."""
    if not 1 <= len(names) == len(set(names)) <= 2:
        raise ModelError(f"Partial dependence needs one predictor or two different ones, not {list(names)}.")
    columns = np.concatenate([predictors.columns(name) for name in names])
    grids = [_grid(predictors, name, 40 if len(names) == 1 else 15) for name in names]
    values = np.array([np.concatenate(point) for point in product(*(grid.values() for grid in grids))])
    means = _averaged(predict, _sample(predictors.x, 300), columns, values)
    levels = [_index(predictors, name, list(grid)) for name, grid in zip(names, grids, strict=True)]
    return pd.DataFrame(
        means, levels[0] if len(names) == 1 else pd.MultiIndex.from_product(levels), list(outputs)
    )


def friedman_h(predict: Predict, predictors: Predictors, names: Sequence[str]) -> pd.DataFrame:
    """Friedman and Popescu's H for every pair of some predictors, the largest interaction first.

    ``size`` is the root mean square of what the pair's partial dependence adds to their separate ones.
    ``h`` is that as a share of the root mean square of the pair's partial dependence.
    """
    x = _sample(predictors.x, 80)

    def effect(*group: str) -> np.ndarray:
        columns = np.concatenate([predictors.columns(name) for name in group])
        means = _averaged(predict, x, columns, x[:, columns])
        return (means - means.mean(axis=0)) * (np.ptp(means, axis=0) > 0)

    alone, rows = {name: effect(name) for name in names}, []
    for first, second in combinations(alone, 2):
        joint = effect(first, second)
        size = np.sqrt(np.mean((joint - alone[first] - alone[second]) ** 2))
        whole = np.sqrt(np.mean(joint**2))
        rows.append((first, second, size / whole, size) if size > 1e-9 * whole else (first, second, 0.0, 0.0))
    table = pd.DataFrame(rows, columns=["first", "second", "h", "size"])
    return table.sort_values("size", ascending=False, ignore_index=True)


def _changed(
    predict: Predict, x: np.ndarray, changes: list[tuple[np.ndarray, np.ndarray]]
) -> Iterator[np.ndarray]:
    """The predictions for `x` after each change of some columns to some values."""
    for batch in batched(changes, max(1, _BATCH_CELLS // x.size)):
        copies = np.tile(x, (len(batch), 1, 1))
        for copy, (columns, values) in zip(copies, batch, strict=True):
            copy[:, columns] = values
        yield from predict(copies.reshape(-1, x.shape[1])).reshape(len(batch), len(x), -1)


def _averaged(predict: Predict, x: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.array([each.mean(axis=0) for each in _changed(predict, x, [(columns, row) for row in values])])


def _sample(x: np.ndarray, most: int) -> np.ndarray:
    return x[np.random.default_rng(0).permutation(len(x))[:most]]


def _grid(predictors: Predictors, name: str, points: int) -> dict[object, np.ndarray]:
    """Values to show, each with its encoding."""
    columns, levels = predictors.columns(name), predictors.levels.get(name)
    if levels is not None:
        codes = np.eye(len(levels)) if len(columns) > 1 else np.arange(len(levels), dtype=float)[:, None]
        return dict(zip(levels, codes, strict=True))
    seen = predictors.x[:, columns[0]]
    values = np.unique(seen[~np.isnan(seen)])
    if len(values) > points:
        values = np.unique(np.nanquantile(seen, np.linspace(0.02, 0.98, points), method="nearest"))
    return {value: np.array([value]) for value in values}


def _index(predictors: Predictors, name: str, values: list[object]) -> pd.Index:
    return (
        pd.CategoricalIndex(values, values, name=name)
        if name in predictors.levels
        else pd.Index(values, name=name)
    )
