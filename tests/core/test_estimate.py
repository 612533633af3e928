"""Maximum likelihood: invariance, recovery, constraints and diagnoses. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
import simulated

import bayesgmm as bg

GROWTH = simulated.linear_growth(600, seed=3)
COUNTS = simulated.delinquency(1500, seed=3)


def growth(data=GROWTH, formula="y ~ t + (1 + t | id)", **options):
    return bg.GrowthMixture(formula, data, subject="id", time="t", **{"classes": 3} | options)


def counts(data=COUNTS, **options):
    return growth(
        data, "y ~ poly(t, 2)", **{"family": "zip", "membership": "~ daring + poor_rearing"} | options
    )


@pytest.fixture(scope="module")
def fit():
    return growth().mle(1)


@pytest.fixture(scope="module")
def count_fit():
    return counts().mle(1)


def assert_recovered(table, truth):
    assert (np.abs(table["estimate"] - truth) < 3 * table["se"]).all(), table


def test_normal_parameters_are_recovered_in_order_of_mean(fit):
    assert_recovered(fit.table("coef"), [0, 0, 6, -0.5, 3, 1])
    assert_recovered(fit.table("share"), [0.5, 0.2, 0.3])
    assert_recovered(fit.table("random_sd"), [1, 0.2])
    assert_recovered(fit.table("sigma"), [1])
    assert fit.diagnose().ok


def test_zip_parameters_are_recovered(count_fit):
    assert_recovered(count_fit.table("membership"), [-1.9, 1.3, 0.7, -3.8, 1.9, 1.3])
    assert_recovered(count_fit.table("zero_share"), [0.2])


def test_odds_ratios_and_probabilities_against_any_class(count_fit):
    other = counts(reference=3).mle(1)
    pd.testing.assert_frame_equal(other.odds_ratios(), count_fit.odds_ratios(reference=3), rtol=1e-3)
    p = (
        count_fit.class_probabilities({"daring": [0, 1], "poor_rearing": 0})["estimate"]
        .to_numpy()
        .reshape(2, 3)
    )
    assert (p[1, 1] / p[1, 0]) / (p[0, 1] / p[0, 0]) == pytest.approx(
        count_fit.odds_ratios().loc[(2, "daring"), "estimate"]
    )


def test_row_order_and_type_of_id_change_nothing(fit):
    shuffled = GROWTH.sample(frac=1, random_state=1)
    again = growth(shuffled.assign(id=shuffled["id"].map("{:03d}".format))).mle(1)
    assert again.loglik == fit.loglik
    assert np.array_equal(again.membership(), fit.membership())
    assert again.membership().index[7] == "007"


def test_units_change_nothing_but_the_units():
    base = growth(formula="y ~ poly(t, 3) + (1 + t | id)").mle(1)
    other = base.model.update(data=GROWTH.assign(t=2000 + GROWTH["t"], y=1e6 + 1000 * GROWTH["y"])).mle(1)
    assert other.loglik + len(GROWTH) * np.log(1000) == pytest.approx(base.loglik, abs=1e-3)
    assert other.membership().to_numpy() == pytest.approx(base.membership().to_numpy(), abs=1e-3)
    for column in ("estimate", "lower"):
        assert (other.trajectories()[column] - 1e6).to_numpy() / 1000 == pytest.approx(
            base.trajectories()[column], abs=1e-3
        )


def test_orders_are_counted_and_kept_in_the_users_numbering():
    fit = growth(formula="y ~ poly(t, 2)", orders=(2, 0, 1)).mle(1)
    assert fit.n_params == 6 + 1 + 2
    assert (fit.parameters["coef"] != 0).sum(axis=1).tolist() == [3, 1, 2]
    assert fit.loglik == pytest.approx(fit.model.update(orders=(0, 1, 2)).mle(2).loglik, abs=0.01)


def test_an_interaction_alone_equals_its_own_column():
    masked = counts(classes=2, membership={2: "~ daring:poor_rearing"}).mle(1)
    direct = counts(COUNTS.eval("both = daring * poor_rearing"), classes=2, membership="~ both").mle(1)
    assert masked.loglik == pytest.approx(direct.loglik, abs=1e-4)
    assert masked.n_params == direct.n_params


def test_classification_by_hand(fit):
    p, table = fit.membership(), fit.classification()
    appa = p.query("assigned == 2")["p2"].mean()
    assert table.loc[2, "appa"] == pytest.approx(appa)
    assert table.loc[2, "occ"] == pytest.approx(appa / (1 - appa) / (fit.shares[2] / (1 - fit.shares[2])))
    values = p.drop(columns="assigned").to_numpy()
    assert fit.entropy == pytest.approx(1 + (values * np.log(values)).sum() / (600 * np.log(3)))


def test_one_person_is_predicted_as_in_a_batch(count_fit):
    alone = count_fit.predict(COUNTS.query("id == 7"))
    assert alone.to_numpy() == pytest.approx(count_fit.membership().loc[[7]].to_numpy())


def test_simulated_parameters_come_back():
    truth = {
        "share": [0.6, 0.4],
        "coef": [[0, 0], [4, 1]],
        "sigma": 0.5,
        "random_sd": [1, 0.3],
        "random_corr": [-0.5],
    }
    model = growth(classes=2)
    data = model.simulate(truth, seed=1)
    fit = model.update(data=data).mle(1)
    for name, value in truth.items():
        assert_recovered(fit.table(name), np.ravel(value))
    assert (fit.membership()["assigned"] == data.groupby("id")["latent_class"].first()).mean() > 0.95


def test_a_collapsed_variance_never_wins():
    data = GROWTH.assign(y=GROWTH["y"].clip(-1).mask(GROWTH["id"] % 5 == 0, -1.0))
    try:
        fit = growth(data, "y ~ t", family=bg.Normal(by_class=True)).mle(1)
        assert fit.parameters["sigma"].min() > 0.1
        said = " ".join(fit.diagnose().problems)
    except bg.ModelError as error:
        said = str(error)
    assert "censored" in said


def test_the_likelihood_stays_finite_at_a_perfect_correlation(fit):
    point = fit.point.copy()
    point[fit.target.graph.slices["random_corr"]] = 50
    assert np.isfinite(fit.target.curvature(fit.target.objective(), point)).all()


def test_a_class_that_is_a_spike_is_named():
    rng = np.random.default_rng(1)
    y = np.vstack([rng.poisson(1.0, (40, 7)), np.outer(rng.poisson(3.0, 40), np.arange(7) == 3)])
    data = simulated.long_form(y, np.arange(7))
    model = bg.GrowthMixture("y ~ poly(t, 2)", data, subject="id", time="t", classes=2, family="poisson")
    assert any("Class 1's curve of y is a spike at t 3" in text for text in model.mle(1).diagnose().problems)
    assert model.update(classes=1).mle(1).diagnose().ok
