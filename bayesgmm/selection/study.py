"""Simulation studies, for power and sample size."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from bayesgmm.errors import DataError, ModelError
from bayesgmm.inference.fingerprint import digest
from bayesgmm.inference.symmetry import Symmetry
from bayesgmm.inference.tasks import Executor, as_finished
from bayesgmm.models.base import whole_number
from bayesgmm.models.mixture import GrowthMixture
from bayesgmm.models.rows import checked_values
from bayesgmm.results.fit import show
from bayesgmm.results.fitting import chosen_seed, fitter
from bayesgmm.selection.compare import require_mixture

type Analysis = Callable[[GrowthMixture], Mapping[str, float]]
_KEYS = ["people", "quantity"]


@dataclass(frozen=True, repr=False)
class Study:
    """The results of a simulation study.

    Attributes
    ----------
    runs : DataFrame
        A row for each sample size, run and quantity.
    failures : DataFrame
        The runs that raised an error, and that error.
    """

    runs: pd.DataFrame
    failures: pd.DataFrame
    seed: int

    @property
    def table(self) -> pd.DataFrame:
        """By sample size and quantity: the mean and standard deviation of the estimates.

        For parameters also the ``truth``, and how often the 95% interval holds it (``coverage``) and leaves out
        zero (``power``). A run without an interval counts against both.
        """
        runs = self.runs
        table = (
            runs.groupby(_KEYS, sort=False)["estimate"]
            .agg(["mean", "std", "count"])
            .set_axis(["mean", "sd", "runs"], axis=1)
        )
        if "truth" in runs:
            hits = runs.eval("coverage = lower <= truth <= upper").eval("power = lower > 0 or upper < 0")
            means = hits.dropna(subset="truth").groupby(_KEYS)[["truth", "coverage", "power"]].mean()
            table = table.join(means)[["truth", "mean", "sd", "coverage", "power", "runs"]]
        return table

    def __repr__(self) -> str:
        failed = f"\n{len(self.failures)} runs failed: see .failures." if len(self.failures) else ""
        return f"Simulation study (seed {self.seed})\n{show(self.table)}{failed}"


def simulation_study(
    model: GrowthMixture,
    parameters: Mapping[str, Any],
    people: int | Iterable[int] | None = None,
    runs: int = 100,
    *,
    analyse: str | Analysis = "ml",
    seed: int | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Study:
    """Simulate from given parameters and fit again, many times and at several sample sizes.

    Parameters
    ----------
    model : GrowthMixture
        Visits and covariates are drawn from its people, with replacement.
    parameters : dict
        The truth, as for ``model.simulate``; ``fit.parameters`` of a pilot study will do.
    people : int or list of int
        The sample sizes. By default the model's own.
    analyse : {"ml", "nuts", "laplace"} or function
        How to fit. A function gets the model on each simulated data set, and returns a dict of numbers.
    resume : path, optional
        A file that keeps each finished run. The same call then goes on where it stopped, also with more runs or sizes.
    executor : optional
        A Dask ``Client`` or other executor. By default the runs share the local cores.
    """
    truth = checked_values(require_mixture(model).assembly.membership, model.problem().graph, parameters)
    sizes = [
        whole_number("people", n, model.classes, 10**7)
        for n in (people if isinstance(people, Iterable) else [len(model.ids) if people is None else people])
    ]
    if not callable(analyse):
        fitter(analyse, "analyse")
    wanted = list(product(dict.fromkeys(sizes), range(whole_number("runs", runs, 1, 1_000_000))))
    log = _Log(resume, _identity(model, truth, analyse), seed)
    one = _Run(model, truth, analyse, log.seed)
    pending = [key for key in wanted if key not in log.done]
    for n, result in as_finished(one, pending, "Simulating", progress, executor):
        log.add(pending[n], result)
    results = [({"people": n, "run": run}, log.done[n, run]) for n, run in wanted]
    failures = pd.DataFrame([key | {"error": result} for key, result in results if isinstance(result, str)])
    if len(failures) == len(wanted):
        raise ModelError(f"Every run failed. The first: {failures['error'][0]}")
    rows = [key | row for key, result in results if not isinstance(result, str) for row in result]
    return Study(pd.DataFrame(rows), failures, log.seed)


@dataclass
class _Run:
    """One run: rows of results, or the text of its error."""

    model: GrowthMixture
    truth: dict[str, np.ndarray]
    analyse: str | Analysis
    seed: int

    def __call__(self, key: tuple[int, int]) -> list[dict[str, Any]] | str:
        model, rng = self.model, np.random.default_rng([self.seed, *key])
        planned = model.simulation().panel  # with the visits that dropout prevented
        person = pd.DataFrame({"person": planned.person, "row": range(len(planned.person))})
        drawn = (
            pd.DataFrame({"person": rng.integers(len(model.ids), size=key[0])}).reset_index().merge(person)
        )
        visits = planned.frame.iloc[drawn["row"]].assign(**{model.subject: drawn["index"].to_numpy()})
        seeds = rng.integers(2**31, size=2).tolist()
        try:
            again = model.update(data=model.simulate(self.truth, visits.reset_index(drop=True), seeds[0]))
            if callable(self.analyse):
                return [
                    {"quantity": str(name), "estimate": float(value)}
                    for name, value in self.analyse(again).items()
                ]
            return self._recovered(again, seeds[1])
        except (DataError, ModelError) as error:
            return str(error)

    def _recovered(self, again: GrowthMixture, seed: int) -> list[dict[str, Any]]:
        for old, new in zip(self.model.structure.formulas, again.structure.formulas, strict=True):
            if old.names != new.names or not np.allclose(
                old.matrix(again.panel.frame), new.matrix(again.panel.frame)
            ):
                raise ModelError(
                    f"The terms '{old.terms}' mean something else in this sample. Compute them as columns first."
                )
        fit = fitter(str(self.analyse))(again, seed)
        true_class = again.data.groupby(again.subject)["latent_class"].first()[again.ids].to_numpy()
        agreement = np.eye(again.classes)[true_class - 1].T @ fit.probabilities
        fit = fit.renumbered(Symmetry(fit.target.graph, again.classes).match(agreement[None])[0])
        table = fit.summary()[["estimate", "lower", "upper"]].join(fit.labelled(self.truth).rename("truth"))
        rows = table.dropna(subset="truth").rename_axis("quantity").reset_index().to_dict("records")
        return [*rows, {"quantity": "entropy", "estimate": fit.entropy}]


def _identity(model: GrowthMixture, truth: Mapping[str, np.ndarray], analyse: str | Analysis) -> str:
    options = {name: value for name, value in model.arguments.items() if name != "data"}
    data = pd.util.hash_pandas_object(model.panel.frame, index=False).sum()
    return digest(
        options,
        data,
        sorted((k, v.tolist()) for k, v in truth.items()),
        _text(getattr(analyse, "__code__", analyse)),
    )


def _text(value: Any) -> Any:
    """A function's code without its place in a file."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(_text, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


class _Log:
    """The finished runs, kept as lines of JSON after one that names the study."""

    def __init__(self, path: str | os.PathLike[str] | None, identity: str, seed: int | None) -> None:
        self.path, self.seed = None if path is None else Path(path), chosen_seed(seed)
        self.done: dict[tuple[int, int], Any] = {}
        if self.path is None:
            return
        if not self.path.exists():
            self._write({"study": identity, "seed": self.seed})
        raw = self.path.read_bytes()
        *lines, unfinished = raw.split(b"\n")
        try:
            head, *entries = map(json.loads, lines)
            same, self.seed = head["study"] == identity and seed in (None, head["seed"]), head["seed"]
            self.done = {(people, run): result for people, run, result in entries}
        except (ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise ModelError(
                f"resume={str(path)!r} does not hold runs of this model, truth, analysis and seed. Name another file."
            )
        os.truncate(self.path, len(raw) - len(unfinished))

    def add(self, key: tuple[int, int], result: Any) -> None:
        self.done[key] = result
        self._write([*key, result])

    def _write(self, entry: Any) -> None:
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
