"""Forecasts of people's later outcomes, and their accuracy on held-out visits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgmm.data.formula import require_columns
from bayesgmm.data.panel import Panel, Roles, build_panel
from bayesgmm.errors import DataError, ModelError
from bayesgmm.followup.forecaster import Forecaster
from bayesgmm.models.extras import MAX_WAVES
from bayesgmm.models.latent_classes import LatentClasses
from bayesgmm.results.latent_classes import ClassFit

type Future = pd.DataFrame | Sequence[float] | float


def _visits(model: LatentClasses, table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(
        [table[model.subject], pd.to_numeric(table[model.time], errors="coerce") + 0.0]
    )


def _at_times(model: LatentClasses, ids: pd.Index, future: Future) -> pd.DataFrame:
    """A row for each person at each time."""
    times = pd.to_numeric(pd.Series(np.ravel(np.asarray(future, object)), name=model.time), errors="coerce")
    if not np.isfinite(times).all():
        raise DataError(f"future={future!r} must be a list of times, or a table of ids and times.")
    people = model.by_id(pd.DataFrame(index=ids), ids).reset_index()
    return people.merge(times.drop_duplicates().sort_values(), how="cross")


def forecast(
    fit: ClassFit,
    future: Future,
    history: pd.DataFrame | None,
    outcome: str | None,
    level: float,
    draws: int,
    seed: int | None,
) -> pd.DataFrame:
    """See `FollowUp.forecast`."""
    model, part, keys = fit.model, fit.model.part(outcome), [fit.model.subject, fit.model.time]
    past = model.panel if history is None else model.new_panel(history)
    seen = _visits(model, part.rows(past)[0].frame)
    if isinstance(future, pd.DataFrame):
        require_columns(keys, future.columns, "future=")
        if (again := _visits(model, future).isin(seen)).any():
            raise DataError(
                f"The history already holds the outcome for {future[keys][again][:1].to_dict('records')[0]}. Drop "
                "such rows from future=, or give the earlier rows alone as history=."
            )
    else:
        future = _at_times(
            model, past.ids if history is None else pd.Index(history[model.subject]).unique(), future
        )
        future = future[~_visits(model, future).isin(seen)].reset_index(drop=True)
    if future.empty:
        raise DataError(
            "There is nothing to forecast: future= holds no visit that the history lacks. Give later times."
        )
    if len(lost := future.loc[~future[model.subject].isin(past.ids), model.subject].unique()):
        raise DataError(
            f"{len(lost):,} people have no usable row in the history ({model.subject} {lost[:5].tolist()}). Give "
            "their earlier rows as history=, or drop them."
        )
    table = Forecaster(fit, part, level, draws, seed).run(past, future)
    return pd.concat([future[keys], table.drop(columns="inside")], axis=1)


def forecast_accuracy(
    fit: ClassFit, data: pd.DataFrame, after: float, outcome: str | None, level: float, seed: int | None
) -> pd.DataFrame:
    """See `FollowUp.forecast_accuracy`."""
    model, part, panel = fit.model, fit.model.part(outcome), fit.model.new_panel(data)
    if not isinstance(after, int | float | np.number):
        raise ModelError(
            f"after={after!r} must be a number: the last {model.time} that the forecasts may use."
        )
    past, own = panel.where(panel.times <= after, panel.roles)[0], part.rows(panel)[0]
    held = own.where((own.times > after) & own.ids.isin(past.ids)[own.person], own.roles)[0]
    if not len(held.ids):
        raise DataError(
            f"Nobody has rows both up to and after {model.time} {after:g}. Choose another after=."
        )
    fitted = _visits(model, part.panel.frame).get_indexer(_visits(model, held.frame))
    if (fitted >= 0).any() and (part.panel.y[fitted] == held.y)[fitted >= 0].all():
        raise DataError(
            f"The fit has seen {(fitted >= 0).sum():,} of the rows after {model.time} {after:g}, so they are not held "
            "out. Fit the model to the earlier rows alone, or to other people."
        )
    weights = _weights(model, data, held.ids)[held.person]
    return _by_wave(Forecaster(fit, part, level, 2000, seed).run(past, held.frame), held, weights)


def _weights(model: LatentClasses, data: pd.DataFrame, ids: pd.Index) -> np.ndarray:
    """These people's sampling weights, checked as the model's own were."""
    if not (weight := model.panel.roles.weight):
        return np.ones(len(ids))
    panel = build_panel(data, Roles(model.subject, model.time, model.time, weight=weight))
    return pd.Series(panel.weights, panel.ids).reindex(ids, fill_value=0.0).to_numpy()


def _by_wave(found: pd.DataFrame, held: Panel, weights: np.ndarray) -> pd.DataFrame:
    scores = {
        "coverage": (found["lower"] <= held.y) & (held.y <= found["upper"]),
        "expected": found["inside"],
        "width": found["upper"] - found["lower"],
        "bias": found["mean"] - held.y,
        "rmse": (found["mean"] - held.y) ** 2,
    }
    wave = held.frame[held.roles.time]
    if wave.nunique() > min(MAX_WAVES, max(len(wave) / 3, 1)):
        wave = (wave.groupby(held.person).cumcount() + 1).rename("visits_ahead")
    sums = pd.DataFrame(scores).mul(weights, axis=0).assign(weight=weights, rows=1).groupby(wave).sum()
    sums.loc["all"] = sums.sum()
    table = sums[["rows"]].astype(int).join(sums[list(scores)].div(sums["weight"], axis=0))
    return table.assign(rmse=np.sqrt(table["rmse"]))
