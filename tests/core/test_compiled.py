"""Compiled code is shared exactly where it is the same, and its cache can never fail a fit."""

from dataclasses import replace

import numpy as np
import pytest
import simulated

import bayesgmm as bg
from bayesgmm.inference import compiler
from bayesgmm.inference.target import Target


def model(formula="y ~ poly(t, 2)", seed=1, **options):
    data = simulated.linear_growth(40, seed)
    return bg.GrowthMixture(formula, data, subject="id", time="t", **{"classes": 2} | options)


def identity(*arguments, **options):
    return Target(model(*arguments, **options).problem()).functions.identity


def test_only_equal_computations_share_an_identity():
    normal, student = (bg.Prior("Normal", sigma=3), bg.Prior("StudentT", nu=3, sigma=3))
    assert identity() == identity(seed=2, priors={"level": normal})
    different = [
        identity(),
        identity(reference=2),
        identity(orders=(1, 2)),
        identity(orders=(2, 1)),
        identity(priors={"level": student}),
        identity(family=bg.Normal(by_class=True)),
        identity("y ~ poly(t, 2) + (1 | id)"),
    ]
    assert len(set(different)) == len(different)


def test_a_kept_program_is_not_traced_and_a_damaged_cache_does_no_harm(tmp_path, monkeypatch):
    traces = []

    def run(folder):
        monkeypatch.setenv("BAYESGMM_CACHE", str(folder))
        monkeypatch.setattr(compiler, "_executables", {})
        program = compiler.Program("double", lambda x: traces.append(1) or 2 * x, np.zeros(3))
        assert program(np.arange(3.0)) == pytest.approx([0, 2, 4])
        return len(traces)

    assert [run(tmp_path), run(tmp_path)] == [1, 1]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-10])
    assert [run(tmp_path), run(tmp_path)] == [2, 2]
    assert run(file / "no folder can be made here") == 3


def test_a_large_constant_survives_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESGMM_CACHE", str(tmp_path))
    table = np.arange(1000) / 3
    for _ in range(2):
        monkeypatch.setattr(compiler, "_executables", {})
        assert np.array_equal(
            compiler.Program("shift", lambda x, unused: x + table, 0.0, 0.0)(1.0, 0.0), table + 1
        )


@pytest.mark.parametrize("uneven", [False, True], ids=["counts", "runs"])
def test_room_changes_the_shape_and_not_the_likelihood(uneven):
    data = simulated.cohort(60, 6, 2, 1, "zip", uneven, seed=1)
    counts = bg.GrowthMixture(
        "y ~ t", data, subject="id", time="t", classes=2, family="poisson", membership="~ x1"
    )
    tight = Target(counts.problem())
    roomy = Target(counts.assembly.problem(replace(counts.panel, room=(60, 90)), counts.weights))
    assert (len(tight.weights), len(roomy.weights), "counts" in roomy.data) == (64, 96, not uneven)
    point = np.random.default_rng(1).normal(0, 0.3, (1, tight.size))
    assert roomy.scored(point) == pytest.approx(tight.scored(point), rel=1e-12)
