"""The benchmark models as a careful PyMC user writes them: classes summed out, time centred, people by waves."""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def zip_mixture(data, classes=3):
    wide = data.pivot(index="id", columns="t", values="y")
    y, seen = wide.fillna(0).to_numpy(int), wide.notna().to_numpy()
    x = data.groupby("id")[["daring", "poor_rearing"]].first().to_numpy(float)
    t = wide.columns.to_numpy(float)
    t = (t - t.mean()) / t.std()
    with pm.Model() as model:
        ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.linspace(-4, 0, classes)}
        level = pm.Normal("level", -2.5, 2, shape=classes, **ordered)
        curve = pm.Normal("curve", 0, 1, shape=(classes, 2))
        zero = pm.Normal("zero", 0, 1.5)
        odds = pm.ZeroSumNormal("odds", 1.5, shape=(3, classes))
        log_share = pt.special.log_softmax(odds[0] + (x - x.mean(axis=0)) @ odds[1:], axis=1)
        rate = pt.exp(level[:, None] + curve @ np.stack([t, t**2 - 1]))
        rows = pm.logp(pm.ZeroInflatedPoisson.dist(pt.sigmoid(-zero), rate), y[:, None, :])
        pm.Potential("y", pt.logsumexp(log_share + (rows * seen[:, None, :]).sum(axis=2), axis=1).sum())
    return model


def normal_mixture(data, classes=3):
    wide = data.pivot(index="id", columns="t", values="y")
    y, t = wide.to_numpy(), wide.columns.to_numpy(float)
    z = np.stack([np.ones_like(t), (t - t.mean()) / t.std()], axis=1)
    with pm.Model() as model:
        ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.linspace(0, 5, classes)}
        level = pm.Normal("level", y.mean(), 2 * y.std(), shape=classes, **ordered)
        slope = pm.Normal("slope", 0, y.std(), shape=classes)
        share = pm.Dirichlet("share", np.ones(classes))
        sigma = pm.LogNormal("sigma", 0, 1)
        factor, _, _ = pm.LKJCholeskyCov("random", n=2, eta=2, sd_dist=pm.Gamma.dist(2, 4 / y.std()))
        # Everyone has the same visits, so one Cholesky factor serves all people and classes.
        chol = pt.linalg.cholesky(z @ factor @ factor.T @ z.T + sigma**2 * np.eye(len(t)))
        parts = [
            pm.logp(pm.MvNormal.dist(level[k] + slope[k] * z[:, 1], chol=chol), y) for k in range(classes)
        ]
        pm.Potential("y", pt.logsumexp(pt.log(share)[:, None] + pt.stack(parts), axis=0).sum())
    return model


def sample(model, sampler):
    """Four chains with PyMC's default warm-up and draws."""
    return pm.sample(
        model=model,
        nuts_sampler=sampler,
        chains=4,
        cores=os.cpu_count(),  # PyMC would take half of them
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
