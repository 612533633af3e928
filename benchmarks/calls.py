"""Every public call, on simulated inputs of five shapes. `speed.py` runs this."""

import json
import signal
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import simulated


class Input(NamedTuple):
    people: int
    waves: int
    classes: int
    covariates: int
    family: str
    uneven: bool
    formula: str

    def data(self):
        return simulated.cohort(*self[:-1], seed=11)

    @property
    def names(self):
        return [f"x{j + 1}" for j in range(self.covariates)]


INPUTS = {
    "Small": Input(400, 6, 3, 2, "normal", True, "y ~ t + (1 | id)"),
    "Large": Input(10_000, 8, 3, 3, "normal", True, "y ~ t + (1 | id)"),
    "50 waves": Input(1000, 50, 3, 2, "zip", False, "y ~ poly(t, 2)"),
    "8 classes": Input(2000, 8, 8, 2, "normal", False, "y ~ t"),
    "30 covariates": Input(2000, 8, 3, 30, "bernoulli", False, "y ~ t"),
}

#: A row of the table, and its code. Rows run in this order in one process, so each may use those before it.
CALLS = {
    "`read_table`, `wide_to_long`, `time_since`": """
        data = bg.read_table("long.csv")
        bg.wide_to_long(wide.reset_index(), ["y"], subject="id", time="wave")
        bg.time_since(data.assign(day=pd.to_datetime(data["t"] * 365, unit="D")), "day", subject="id")""",
    "`GrowthMixture`, with imports": """
        model = bg.GrowthMixture(formula, data, family=family, membership=risk, classes=classes, **roles)""",
    "`mle`": "estimate = model.mle(1); repr(estimate)",
    "`fit`": "fit = model.fit(1); repr(fit)",
    "`fit`, again": "model.fit(2)",
    '`fit(method="laplace")`': 'model.fit(1, method="laplace")',
    "Tables of a fit": """
        fit.summary(), fit.diagnose(), fit.membership(), fit.classification(), fit.trajectories()
        fit.odds_ratios(), fit.class_probabilities(), fit.idata, fit.waic(), fit.simulate(seed=1)""",
    "`loo`": "fit.loo()",
    "`log_evidence`": "fit.log_evidence()",
    "`prior_sensitivity`": "fit.prior_sensitivity()",
    "`predict`": "fit.predict(early)",
    "`predictive_checks`": "checks = fit.predictive_checks()",
    "`posterior_predictive`": "fit.posterior_predictive()",
    "`prior_predictive`, `to_pymc`": "model.prior_predictive(seed=1), model.to_pymc()",
    "`distal`": 'fit.distal("distal")',
    "`late_covariates`": 'fit.late_covariates("~ distal")',
    "`attrition`": 'fit.attrition("wave")',
    "`forecast`": "fit.forecast([11, 12])",
    "`forecast_accuracy`": "fit.forecast_accuracy(other, after=5)",
    "`stability`, 50 refits": "estimate.stability(50, seed=1)",
    "`replicate`": "estimate.replicate(other)",
    "`gradient_function`": "gradient = bg.gradient_function(estimate)",
    "Seven plots": """
        fit.plot_trajectories(), fit.plot_paths(), fit.plot_membership(), fit.plot_odds_ratios()
        fit.plot_class_probabilities("x1"), fit.plot_checks(checks), estimate.plot_gradient(gradient)""",
    "`report`": 'fit.report("report.html")',
    "`tables`, `export`, `write_table`": """
        fit.tables(), fit.export("tables"), bg.write_table(fit.membership(), "people.csv")""",
    "`save`": 'fit.save("fit.nc")',
    "`load`": 'bg.load("fit.nc")',
    "`select_classes`, three counts": "sweep = bg.select_classes(model, range(classes - 1, classes + 2), seed=1)",
    "`compare`": "bg.compare(sweep.fits)",
    "`bootstrap_test`, 19 replicates": "bg.bootstrap_test(model, 19, seed=1)",
    "`search_orders`": "bg.search_orders(model, seed=1)",
    "`search_membership`, two candidates": 'bg.search_membership(model, ["~ x1", risk], seed=1)',
    "`likelihood_ratio_test`, with a fit": """
        bg.likelihood_ratio_test(estimate, model.update(membership="~ x1").mle(1))""",
    "`direct_effects`": "bg.direct_effects(estimate)",
    "`classify_then_analyse`": "bg.classify_then_analyse(estimate)",
    "`simulation_study`, 4 runs": "bg.simulation_study(model, estimate.parameters, runs=4, seed=1)",
    "`fit_imputed`, `pool`, 3 sets": """
        pooled = bg.fit_imputed(model, [data.assign(x1=data["x1"] + data["x2"] * n / 50) for n in range(3)], seed=1)
        repr(bg.pool(pooled.fits))""",
    "`mle` with dropout": """
        model.update(time="wave", dropout="~ previous").mle(1).dropout_probabilities()""",
    "`mle` with a covariate 20% missing": """
        model.update(data=data.assign(x1=data["x1"].where(data["id"] % 5 > 0))).mle(1)""",
    "`MultiTrajectory`": """
        bg.MultiTrajectory(both, data, family=[family, "normal"], classes=classes, **roles).mle(1).outcome("y2")""",
    "`DualTrajectory`": """
        dual = bg.DualTrajectory(both, data, family=[family, "normal"], classes=(classes, 2), **roles).mle(1)
        dual.joint(), dual.conditional("y"), dual.marginal("y2")""",
    "`SEM`, `mle`": """
        sem = bg.SEM(growth, wide)
        found = sem.mle(1)
        found.parameter_table(), found.implied(), found.fit_measures()""",
    "`SEM`, `fit`": "sem.fit(1)",
    "`MixedResponse`, `mle`": 'bg.MixedResponse(["distal", "high"], wide.assign(high=wide["x1"] > 0)).mle(1)',
    "`grow_tree` of an SEM": """
        tree = bg.grow_tree(sem, names, seed=1)
        tree.summary(), tree.leaf_of(wide), tree.plot()""",
    "`grow_tree` of the mixture": 'bg.grow_tree(model.update(membership="~ 1"), names, max_depth=2, seed=1)',
    "`prune`": "tree.prune()",
    "`grow_forest`, 20 trees": """
        forest = bg.grow_forest(sem, names, 20, seed=1)
        forest.importance(), forest.partial_dependence("x1"), forest.proximity(wide.head(400))""",
    "`screen`": 'bg.screen(model.update(membership="~ 1"), names, seed=1)',
    "`explore`": 'bg.explore(wide, "distal", names, seed=1)',
}

#: The commands, each a process of its own.
COMMANDS = {
    "fit": lambda case: ["--classes", case.classes, "--membership", f"~ {' + '.join(case.names)}"],
    "select": lambda case: ["--classes", f"{case.classes - 1}-{case.classes + 1}"],
    "screen": lambda case: ["--classes", case.classes, "--candidates", *case.names],
    "tree": lambda case: ["--max-depth", 2, "--predictors", *case.names],
}


def command(name, case):
    """The arguments with which Python runs a command on long.csv."""
    model = ["--formula", case.formula, "--family", case.family, "--subject", "id", "--time", "t"]
    return ["-m", "bayesgmm", name, "long.csv", *model, "--seed", 1, *COMMANDS[name](case)]


def given(case):
    """The names that the calls start with."""
    import pandas as pd

    import bayesgmm as bg

    data = pd.read_csv("long.csv")
    wide = data.pivot(index="id", columns="wave", values="y").add_prefix("y")
    waves = wide.columns[:: max(case.waves // 6, 1)][:6]
    other = simulated.cohort(min(case.people, 2000), *case[1:-1], seed=12)
    return case._asdict() | {
        "bg": bg,
        "pd": pd,
        "names": case.names,
        "risk": f"~ {' + '.join(case.names)}",
        "roles": {"subject": "id", "time": "t"},
        "both": [case.formula, "y2 ~ t"],
        "wide": wide.join(data.groupby("id")[["distal", *case.names]].first()),
        "growth": f"i =~ {' + '.join(f'1*{name}' for name in waves)}\n"
        f"s =~ {' + '.join(f'{n}*{name}' for n, name in enumerate(waves))}\n"
        + "".join(f"{name} ~ 0*1\n" for name in waves)
        + "i ~ 1\ns ~ 1",
        "early": data[data["t"] < 5],
        "other": other.assign(id=other["id"] + case.people),
    }


def run(case, limit):
    """Print a line of JSON for each row: its name, and its seconds or why it has none."""
    from textwrap import dedent

    def stop(*_):
        raise TimeoutError(f"over {limit}")

    signal.signal(signal.SIGALRM, stop)
    names = given(case)
    for row, code in CALLS.items():
        signal.alarm(limit)
        start = time.perf_counter()
        try:
            exec(dedent(code), names)
            result = time.perf_counter() - start
        except Exception as error:
            result = str(error) if isinstance(error, TimeoutError) else f"FAILED {error!r}"
        signal.alarm(0)
        with suppress(KeyError):
            sys.modules["matplotlib.pyplot"].close("all")
        print("ROW", json.dumps([row, result]), flush=True)


if __name__ == "__main__":
    run(INPUTS[sys.argv[1]], int(sys.argv[2]))
