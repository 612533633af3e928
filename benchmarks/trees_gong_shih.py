"""Gong and Shih's simulation study: which covariate each split rule chooses, and how often it splits.

    python benchmarks/trees_gong_shih.py [--runs 1000] [--part null|power] [--out FOLDER]

Each run has 500 simulated cases with a continuous and a binary response, and leaves of at least 20. The tables are
printed, and the plots written to the folder.
"""

import argparse
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import bayesgmm as bg
from bayesgmm.inference.optimise import ascend
from bayesgmm.inference.target import Target
from bayesgmm.reporting.canvas import COLOURS
from bayesgmm.trees.cuts import Cuts
from bayesgmm.trees.fitter import NONE, Fitter, Group
from bayesgmm.trees.parameters import Parameters
from bayesgmm.trees.rules import RULES, Question

CASES = 500
NAMES = ["X1", "X2", "X3", "X4", "X5"]
DESIGNS = ["independent", "one binary", "weak", "strong"]
GRIDS = {"b": (0.15, 0.3, 0.45), "beta": (0.2, 0.4, 0.7)}


def covariates(rng, design="independent"):
    z, e, d = rng.normal(size=CASES), rng.exponential(size=CASES), rng.integers(1, 21, CASES)
    c5, c10 = rng.integers(1, 6, CASES), rng.integers(1, 11, CASES)
    if design in ("weak", "strong"):
        z = z + e + d if design == "weak" else e + 0.1 * z
        c5 = (rng.random(CASES) * c10 / 2).astype(int) + 1
    if design == "one binary":
        e = rng.integers(0, 2, CASES)
    return dict(zip(NAMES, (z, e, d, pd.Categorical(c5), pd.Categorical(c10)), strict=True))


def null_responses(rng, correlation):
    omega, y2 = (1 - correlation * np.sqrt(5)) / 2, rng.integers(0, 2, CASES)
    return {"Y1": rng.normal(1.0 * (rng.random(CASES) < np.where(y2, 1 - omega, omega))), "Y2": y2}


def power_responses(rng, x, model, b, beta):
    high = 1.0 * (x["X3"] > 10)
    a = {"I": high, "II": high, "III": x["X4"].isin([1, 2]), "IV": x["X1"] + high + x["X1"] * high}[model]
    y2 = 1 * (rng.random(CASES) < expit(0.5 + beta * (high if model in ("I", "II") else 2 * high - 1)))
    return {"Y1": rng.normal(0.5 + b * a + (model != "I") * 0.5 * y2), "Y2": y2}


def cuts_of(x):
    unordered = {name: x[name].codes for name in ("X4", "X5")}
    return {
        j: Cuts(1.0 * (x | unordered)[name], name not in unordered, np.ones(CASES), 20)
        for j, name in enumerate(NAMES)
    }


def root_choices(responses, designs, rules, rng):
    """For each set of covariates and each rule: the covariate chosen at the root, and whether the root splits.

    This is the first step of grow_tree, with one fit of the responses serving all designs and rules.
    """
    model = bg.MixedResponse(["Y1", "Y2"], pd.DataFrame(responses), categorical=["Y2"])
    target = Target(model.problem())
    fit = ascend(target.objective(), np.zeros((1, 4)), np.diag([8, 2, 2, 0.5]) / CASES)
    fitter = Fitter(model, target, Parameters(model, target), NONE, fit.points[0])
    root = Group(fitter, np.argsort(model.cases.rows), fit.points[0], fit.values[0])
    for (design, cuts), rule in product(designs.items(), rules):
        best = RULES[rule](Question(root, cuts, NONE, 0.05, rng))[0]
        yield design, rule, NAMES[best.candidate.variable], best.earned


def null_study(runs):
    rows = []
    for n, correlation in enumerate((-0.4, 0.0, 0.4)):
        for rng in np.random.default_rng([1, n]).spawn(runs):
            designs = {design: cuts_of(covariates(rng, design)) for design in DESIGNS}
            rules = ["bayes_factor", "cit", "likelihood_ratio"]
            rows += [
                (correlation, *row)
                for row in root_choices(null_responses(rng, correlation), designs, rules, rng)
            ]
    table = pd.DataFrame(rows, columns=["correlation", "design", "rule", "chosen", "splits"])
    table = table.join(pd.get_dummies(table.pop("chosen")))
    return (
        100
        * table.groupby(["design", "rule", "correlation"], sort=False)[[*NAMES, "splits"]].mean().sort_index()
    )


def power_study(runs):
    """Power is the share of runs that split the root on a covariate of the term that varies."""
    rows, rules = [], ["bayes_factor", "score_test", "cit"]
    for rng in tqdm(np.random.default_rng(2).spawn(runs), mininterval=30):
        x = covariates(rng)
        designs = {"independent": cuts_of(x)}
        for model, varying, step in product(["I", "II", "III", "IV"], GRIDS, range(3)):
            effects = {"b": 0.05, "beta": 0.05, varying: GRIDS[varying][step]}
            true = {("III", "b"): ["X4"], ("IV", "b"): ["X1", "X3"]}.get((model, varying), ["X3"])
            for _, rule, chosen, splits in root_choices(
                power_responses(rng, x, model, **effects), designs, rules, rng
            ):
                rows.append((model, varying, effects[varying], rule, splits and chosen in true))
    table = pd.DataFrame(rows, columns=["model", "varying", "effect", "rule", "power"])
    return 100 * table.pivot_table("power", ["model", "varying", "effect"], "rule")


def plot_null(table):
    figure, axes = plt.subplots(3, 4, figsize=(12, 7), sharey=True, layout="constrained")
    for ax, (correlation, design) in zip(axes.flat, product((-0.4, 0.0, 0.4), DESIGNS), strict=True):
        own = table.xs((design, correlation), level=["design", "correlation"])[NAMES]
        own.T.plot.bar(ax=ax, color=COLOURS, rot=0, legend=ax is axes[0, 0], width=0.8)
        ax.axhline(20, color="0.3", linewidth=0.8)
        ax.set(title=f"{design}, correlation {correlation}", ylabel="Chosen, % of runs")
    return figure


def plot_power(table):
    figure, axes = plt.subplots(2, 4, figsize=(12, 5.5), sharey=True, layout="constrained")
    for ax, (varying, model) in zip(axes.flat, product(GRIDS, ["I", "II", "III", "IV"]), strict=True):
        table.loc[(model, varying)].plot(ax=ax, color=COLOURS, marker="o", legend=ax is axes[0, 0])
        ax.set(title=f"Model {model}", xlabel=varying, ylabel="Power, %")
    return figure


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--part", choices=["null", "power"])
    parser.add_argument("--out", type=Path, default=Path())
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part, study, plot in (("null", null_study, plot_null), ("power", power_study, plot_power)):
        if arguments.part in (None, part):
            with threadpool_limits(1, "blas"):
                table = study(arguments.runs)
            print(table.round(1).to_string(), end="\n\n")
            print(
                table.groupby(level=[0, 1] if part == "null" else 0).mean().round(1).to_string(), end="\n\n"
            )
            if part == "power":
                print(f"Average\n{table.mean().round(1).to_string()}")
            plot(table).savefig(arguments.out / f"gong_shih_{part}.png", dpi=120)


if __name__ == "__main__":
    main()
