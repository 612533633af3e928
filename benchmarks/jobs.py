"""The jobs that have a peer or a goal. `speed.py` runs each as a process, and shows the line that it returns."""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import simulated

import bayesgmm as bg

#: Endings of names: the job is timed on its second run with one cache; or on one core.
AGAIN, ONE_CORE = ", second run", ", one core"
ROLES = {"subject": "id", "time": "t"}
RISK = {"family": "zip", "membership": "~ daring + poor_rearing"}


def real(name, **options):
    return pd.read_csv(f"{os.environ['BAYESGMM_SHARED']}/data/{name}.csv", **options)


DATA = {
    "Cambridge": lambda: real("cambridge_counts").rename(columns={"age": "t", "convictions": "y"}),
    "ZIP 10,000": lambda: simulated.delinquency(10_000, seed=7),
    "Normal 1,000": lambda: simulated.linear_growth(1_000, seed=7),
    "Normal 10,000": lambda: simulated.linear_growth(10_000, seed=7),
    "Own times 10,000": lambda: simulated.linear_growth(10_000, seed=7, own_times=True),
}


def model(name="Cambridge", classes=3, more=""):
    data = DATA[name]()
    if "daring" in data:
        return bg.GrowthMixture(f"y ~ poly(t, 2){more}", data, classes=classes, **ROLES, **RISK)
    return bg.GrowthMixture("y ~ t + (1 + t | id)", data, classes=classes, **ROLES)


def fitted(method, build):
    fit = getattr(build(), method)(seed=1)
    print(fit, fit.membership())
    return fit.headline()


def handwritten(name, sampler):
    import arviz_stats as az
    import handwritten

    data = DATA[name]()
    model = (handwritten.zip_mixture if "daring" in data else handwritten.normal_mixture)(data)
    summary = az.summary(handwritten.sample(model, sampler), [v.name for v in model.free_RVs], round_to=3)
    return f"R-hat <= {summary['r_hat'].max():.3f}, bulk ESS >= {summary['ess_bulk'].min():.0f}"


def censored():
    options = {"family": bg.CensoredNormal(0, 10), "membership": "~ mother_schooling + father_schooling"}
    data = real("montreal_opposition")
    return bg.GrowthMixture("opposition ~ poly(age, 2)", data, subject="id", time="age", classes=3, **options)


def memberships():
    a, b = "daring", "poor_rearing"
    candidates = ["1", a, b, f"{a} + {b}", f"{a} * {b}", f"{a} + {a}:{b}", f"{a}:{b}"]
    return f"{len(bg.search_membership(model(classes=4), candidates, seed=1).table)} models"


def toronto():
    options = {"classes": 1, "family": bg.ZIP("~ poly(age, 2)", by_class=True)}
    one = bg.GrowthMixture(
        "contacts_adjusted ~ poly(age, 2)", real("toronto1"), subject="id", time="age", **options
    )
    return bg.select_classes(one, range(1, 7), seed=1).table["loglik"].round(2).tolist()


def register(family, people):
    formula = {"normal": "y ~ t + (1 + t | id)", "zip": "y ~ poly(t, 2)"}[family]
    data = simulated.register(people, family, seed=3)
    return bg.GrowthMixture(formula, data, classes=4, family=family, membership="~ x + female", **ROLES)


def whole_analysis(family, people):
    start = time.perf_counter()
    fit = register(family, people).fit(1)
    print(fit, fit.membership(), fit.waic())
    middle = time.perf_counter()
    print(fit.loo(), fit.plot_trajectories())
    with tempfile.TemporaryDirectory() as folder:
        fit.report(f"{folder}/report.html")
    return f"{middle - start:.0f} s up to memberships and WAIC. {fit.headline()}"


def agreement(family):
    """The route for very many people, taken at 20,000, against NUTS."""
    from bayesgmm.inference import target
    from bayesgmm.results import fitting

    exact = register(family, 20_000).fit(1, method="nuts")
    target.LARGE, fitting._FIRST_SAMPLE = 10_000, 2000
    fast = exact.model.fit(1)
    ours, theirs = fast.summary(), exact.summary()
    ratio = ours["sd"] / theirs["sd"]
    return (
        f"{fast.method}: means within {((ours['estimate'] - theirs['estimate']).abs() / theirs['sd']).max():.2f} sd, "
        f"sd {ratio.min():.2f} to {ratio.max():.2f} times, memberships within "
        f"{np.abs(fast.probabilities - exact.probabilities).max():.3f}, "
        f"WAIC {2 * abs(fast.waic().elpd - exact.waic().elpd):.1f} and LOO "
        f"{2 * abs(fast.loo().elpd - exact.loo().elpd):.1f} apart"
    )


def growth_table(people):
    """semtree's timing files; or by their recipe, in which c1 shifts the level and z1 the slope where c1 = 2."""
    from trees_errors import WAVES, growth_waves

    if people < 100_000:
        return real(f"tree_growth_{people}", dtype={f"c{j}": "category" for j in range(1, 6)})
    rng = np.random.default_rng(1)
    table = pd.DataFrame({f"z{j + 1}": rng.normal(size=people) for j in range(25)})
    for j in range(25):
        table[f"c{j + 1}"] = pd.Categorical(rng.integers([2, 2, 3, 4, 5][j % 5], size=people) + 1)
    shift = (table[["c1"]] == 2).to_numpy() * (1 + 0.5 * np.outer(table["z1"] > 0, range(5)))
    return table.join(pd.DataFrame(growth_waves(rng, people) + shift, columns=WAVES))


def tree(people, trees=None):
    from trees_errors import GROWTH

    data, sem, grow_tree, grow_forest = growth_table(people), bg.SEM, bg.grow_tree, bg.grow_forest
    names, start = [name for name in data if name[0] in "zc"], time.perf_counter()
    if trees:
        found = grow_forest(sem(GROWTH, data), names, trees, min_leaf=50, seed=1).importance().index[:2]
    else:
        found = grow_tree(sem(GROWTH, data), names, min_leaf=50, seed=1).splits["variable"]
    return f"{time.perf_counter() - start:.2f} s without imports; finds {', '.join(found)}"


def screening():
    from screening_designs import ADDED, FORMULA, LUBKE, study

    data, names = study(LUBKE | ADDED, seed=1, people=10_000, covariates=200, missing=0.1)
    return sorted(bg.screen(bg.GrowthMixture(FORMULA, data, classes=2, **ROLES), names, seed=1).selected)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def reading():
    data, ratios = simulated.register(100_000, "normal", seed=1).round(5), []
    text = data.assign(id="P" + data["id"].astype(str), female=data["female"].map({0: "male", 1: "female"}))
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        for table, dialect in ((data, {}), (text, {}), (text, {"sep": ";", "decimal": ","})):
            table.to_csv(file.name, index=False, **dialect)
            both = partial(bg.read_table, file.name), partial(pd.read_csv, file.name, **dialect)
            pd.testing.assert_frame_equal(*(call() for call in both), check_dtype=False)
            ratios.append(np.divide(*(min(seconds(call) for _ in range(3)) for call in both)))
    return f"{min(ratios):.1f} to {max(ratios):.1f} times pandas.read_csv"


def many_fits():
    """Every data set has another number of waves, and so compiled code of its own."""
    import psutil

    sizes = []
    for n in range(60):
        data = simulated.linear_growth(100, seed=n, waves=3 + n % 37)
        repr(bg.GrowthMixture("y ~ t", data, classes=2 + n // 37, **ROLES).mle(n))
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return f"MB after each 10: {', '.join(f'{size:.0f}' for size in sizes[9::10])}"


LONG_EXAMPLES = [
    Path(__file__).parents[1] / "examples" / f"{name}.py"
    for name in ("delinquency", "direct_effect", "screening")
]
#: Python's arguments, for the jobs that are programs of their own.
STARTS = {
    "import pymc": ["-c", "import pymc"],
    "import bayesgmm": ["-c", "import bayesgmm"],
    "bayesgmm --help": ["-m", "bayesgmm", "--help"],
    **{f"examples/{path.name}": [path] for path in LONG_EXAMPLES},
}
JOBS = {
    **{
        f"{name}: {how}": partial(fitted, how, partial(model, name))
        for name in DATA
        for how in ("fit", "mle")
    },
    f"Cambridge: fit{AGAIN}": partial(fitted, "fit", model),
    **{
        f"Cambridge, random intercept: {how}": partial(fitted, how, partial(model, more=" + (1 | id)"))
        for how in ("fit", "mle")
    },
    "Montreal, censored: mle": partial(fitted, "mle", censored),
    "343 membership models": memberships,
    "Toronto, 1 to 6 classes": toronto,
    **{
        f"Bootstrap of {count}{where}": partial(
            lambda count: bg.bootstrap_test(model(), count, seed=1), count
        )
        for count in (200, 500)
        for where in ("", ONE_CORE)
    },
    f"Tree 1,000{AGAIN}": partial(tree, 1000),
    "Tree 10,000": partial(tree, 10_000),
    "Forest of 20": partial(tree, 1000, 20),
    "Tree 100,000, 50 predictors": partial(tree, 100_000),
    "Screening 10,000, 200 covariates": screening,
    "Reading a million rows": reading,
    "60 fits of different shapes": many_fits,
    **{f"Agreement, {family}": partial(agreement, family) for family in ("normal", "zip")},
    **{
        f"Register, {family} {people:,}": partial(whole_analysis, family, people)
        for family in ("normal", "zip")
        for people in (10_000, 100_000, 1_000_000)
    },
}
#: The hand-written models need common visit times.
BASELINES = {
    f"{name}: {sampler}": partial(handwritten, name, sampler)
    for name in list(DATA)[:4]
    for sampler in ("nutpie", "numpyro")
}

if __name__ == "__main__":
    print((JOBS | BASELINES)[sys.argv[1]]())
