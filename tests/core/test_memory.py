"""Work that cannot fit in memory is refused, and finished fits leave nothing behind. The data are simulated."""

import gc
import weakref

import jax
import numpy as np
import pytest
import simulated

import bayesgmm as bg
from bayesgmm.inference import compiler
from bayesgmm.inference.target import Target

ROLES = {"subject": "id", "time": "t", "classes": 2}


@pytest.mark.parametrize(
    ("formula", "options", "gigabytes", "says"),
    [
        ("y ~ poly(t, 3)", {}, 0.01, r"The 4 columns of .* on 120,000 rows would take about 0.0115 GB"),
        ("y ~ poly(t, 3)", {"family": bg.Normal("by_time")}, 0.03, "4 terms for 20,000 people at 6 waves"),
        ("y ~ t", {"classes": 15}, 0.05, "20,000 people, 15 classes and 45 parameters"),
    ],
)
def test_too_much_is_refused_before_anything_is_compiled(formula, options, gigabytes, says, monkeypatch):
    monkeypatch.setenv("BAYESGMM_MEMORY", str(gigabytes))
    monkeypatch.setattr(Target, "program", None)
    with pytest.raises(bg.ModelError, match=f"{says}.* BAYESGMM_MEMORY allows {gigabytes}. Use fewer"):
        bg.GrowthMixture(formula, simulated.linear_growth(20_000, 1), **ROLES | options).mle(1)


def test_the_limit_is_by_default_the_machines_and_covers_compiled_code(monkeypatch):
    target = Target(bg.GrowthMixture("y ~ t", simulated.linear_growth(20, 1), **ROLES).problem())

    def huge(x):
        return jax.numpy.sort(jax.numpy.outer(x, x), axis=0)[5].sum()

    with pytest.raises(bg.ModelError, match=r"GB of memory, and this machine has"):
        target.program("huge", huge, np.zeros(3_000_000))
    monkeypatch.setenv("BAYESGMM_MEMORY", "16 GB")
    with pytest.raises(bg.ModelError, match="number of gigabytes"):
        Target(target.problem)


def test_many_fits_leave_nothing_behind():
    def fit(seed):
        result = bg.GrowthMixture("y ~ t", simulated.linear_growth(40, seed), **ROLES).mle(seed)
        repr(result)
        return [weakref.ref(each) for each in (result, result.model, result.target, result.target.graph)]

    def held():
        gc.collect()
        return len(gc.get_objects()), len(jax.live_arrays())

    fit(0)
    objects, arrays = held()
    remains = [each for seed in range(1, 11) for each in fit(seed)]
    assert held()[0] < objects + 500
    assert held()[1] <= arrays
    assert not any(each() for each in remains)


def test_only_so_many_programs_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESGMM_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_MOST_ON_DISK", 3)
    monkeypatch.setattr(compiler, "_executables", type(compiler._executables)(2))
    for size in range(1, 6):
        compiler.Program("negative", lambda x: -x, np.zeros(size))
    assert (len(compiler._executables), len(list(tmp_path.iterdir()))) == (2, 3)
