"""Fits with different numbers of classes, and which of them to recommend."""

from collections.abc import Mapping
from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesgmm.errors import ModelError
from bayesgmm.results.fit import show
from bayesgmm.results.mixture import MixtureFit
from bayesgmm.results.outputs import SweepOutputs
from bayesgmm.selection.compare import criteria_table

_SHOWN = [
    "loglik",
    "n_params",
    "bic",
    "bic_probability",
    "icl",
    "d_loo",
    "d_loo_se",
    "entropy",
    "smallest_share",
]


class ClassSweep(SweepOutputs):
    """Fits with different numbers of classes, and a recommendation.

    Attributes
    ----------
    table : DataFrame
        The columns of `compare`, with adjusted BIC (``abic``), ``icl``, ``entropy`` and the smallest class.
        ``excluded`` says why a fit cannot be recommended.
    fits, failures : dict
        By number of classes, each fit, and the error of each that failed.
    best_classes : int or None
        The recommended number; None if every fit has empty or twin classes.
    reason : str
        Why, in plain words.
    """

    def __init__(self, fits: Mapping[int, MixtureFit], failures: Mapping[int, str]) -> None:
        self.fits, self.failures = dict(fits), dict(failures)
        table = criteria_table(fits)
        table = table.join(pd.DataFrame([_row(fit, table.loc[k]) for k, fit in fits.items()], table.index))
        self.table = table.reindex(sorted({*fits, *failures})).rename_axis(None)
        self.table["classes"] = self.table.index
        self.table["excluded"] = self.table["excluded"].fillna("failed")
        self.best_classes, self.reason = self._recommend()

    @property
    def best(self) -> MixtureFit:
        """The recommended fit."""
        if self.best_classes is None:
            raise ModelError(self.reason)
        return self.fits[self.best_classes]

    def _recommend(self) -> tuple[int | None, str]:
        sound = self.table[self.table["excluded"] == ""]
        if sound.empty:
            return None, "Every fit has empty or twin classes, so none is recommended. Try fewer classes."
        by_loo = _by_loo(sound) if "loo" in sound else None
        bic = sound["bic"].dropna().sort_values()
        best = int(_by_loo(sound) if bic.empty else bic.index[0])
        why = "the choice of LOO" if bic.empty else "the lowest BIC"
        said = [
            f"Recommended: {best} class{'es' * (best > 1)}, {why} among fits without empty or twin classes."
        ]
        if len(bic) > 1:
            gap = bic.iloc[1] - bic.iloc[0]
            strength = (
                "weak" if gap < 2 else "positive" if gap < 6 else "strong" if gap < 10 else "very strong"
            )
            said.append(f"The next best, {bic.index[1]}, is {gap:.1f} higher, which is {strength} evidence.")
        if by_loo is not None and not bic.empty:
            said.append(
                "LOO agrees."
                if by_loo == best
                else f"LOO would take {by_loo}, the fewest within two standard errors of its best."
            )
        for k in self.table.index[self.table["bic"] < self.table.loc[best, "bic"]]:
            said.append(f"BIC is lower with {k}, but that fit has {self.table.loc[k, 'excluded']}.")
        if best == self.table.index[-1] and len(self.table) > 1:
            said.append(
                "That is the most that were tried: try more, and check the family with predictive_checks()."
            )
        if self.fits[best].model.structure.dropout:
            said.append(
                "The criteria score the outcomes alone, so classes that differ only in dropout do not count."
            )
        if not self.fits[best].diagnose().ok:
            said.append("The recommended fit has other problems: see .best.diagnose().")
        return best, " ".join(said)

    def __repr__(self) -> str:
        table = self.table[[name for name in (*_SHOWN, "excluded") if name in self.table]].rename_axis(
            "classes"
        )
        failed = [fill(f"The fit with {k} failed. {error}", 110) for k, error in self.failures.items()]
        return "\n".join([show(table.round({"bic_probability": 3})), "", fill(self.reason, 110), *failed])


def _by_loo(table: pd.DataFrame) -> int:
    distance = table["d_loo"] - table["d_loo"].min()
    return table.index[distance <= np.maximum(2 * table["d_loo_se"], 4)][0]


def _row(fit: MixtureFit, criteria: pd.Series) -> dict[str, object]:
    diagnosis = fit.diagnose()
    flaws = [
        name
        for name, found in (("an empty class", diagnosis.empty), ("twin classes", diagnosis.twins))
        if found
    ]
    return {
        "abic": -2 * criteria["loglik"] + criteria["n_params"] * np.log((fit.n_subjects + 2) / 24),
        "icl": criteria["bic"] + 2 * entr(fit.probabilities).sum(axis=1) @ fit.model.weights,
        "entropy": fit.entropy,
        "smallest_share": fit.shares.min(),
        "smallest_n": fit.classification()["assigned"].min(),
        "excluded": " and ".join(flaws),
    }
