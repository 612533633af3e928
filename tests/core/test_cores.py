"""A seed gives the same result on any number of cores, in threads or in processes. The data are simulated."""

import os
import time

import numpy as np
import pytest
import simulated

import bayesgmm as bg
from bayesgmm.inference import search, target, tasks
from bayesgmm.results import checks


@pytest.fixture
def use_cores(monkeypatch):
    def use(count):
        monkeypatch.setattr(tasks.loky, "cpu_count", lambda: count)
        tasks.cores.cache_clear()

    yield use
    tasks.cores.cache_clear()


def test_threads_change_nothing(use_cores, monkeypatch):
    for module, threshold in ((search, "_SLOW"), (target, "_WORTH_THREADS"), (checks, "_WORTH_THREADS")):
        monkeypatch.setattr(module, threshold, 0)
    data = simulated.cohort(60, 6, 2, 1, "zip", False, seed=1)
    model = bg.GrowthMixture("y ~ t", data, subject="id", time="t", classes=2, family="poisson")

    def results(count):
        use_cores(count)
        fit = model.fit(1, draws=50)
        gains = bg.bootstrap_test(model, 19, seed=1).replicates
        return fit.points, fit.probabilities, fit.predictive_checks(100).replicates, gains

    for one, three in zip(results(1), results(3), strict=True):
        assert np.isfinite(one).all(axis=None)
        np.testing.assert_array_equal(one, three)


def test_long_jobs_that_leave_cores_idle_move_to_the_same_processes(use_cores, monkeypatch):
    use_cores(2)
    monkeypatch.setattr(tasks, "_WORTH_PROCESSES", 0)
    found = [
        each
        for _ in range(2)
        for each in tasks.run_each(lambda n: (time.sleep(0.02), n, os.getpid())[1:], range(30), "")
    ]
    assert [n for n, _ in found] == 2 * list(range(30))
    assert len({process for _, process in found}) == 2
