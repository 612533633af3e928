"""Trees and forests on simulated people. All but the growth trees share one compiled model."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from simulated import long_form

import bayesgmm as bg
from bayesgmm.trees.tree import Tree

PAIR = "a ~~ var_a*a + b; a ~ mean_a*1; b ~ mean_b*1"
PREDICTORS = ["level", "x", "noise", "town"]
N = 1000


def simulated(seed=0):
    """High `level` shifts a, and x above 0.5 shifts b."""
    rng = np.random.default_rng(seed)
    levels = ["low", "medium", "high"]
    data = pd.DataFrame(
        {"level": pd.Categorical(rng.choice(levels, N), levels, ordered=True), "x": rng.normal(size=N)}
    )
    data = data.assign(noise=rng.normal(size=N), town=rng.choice(list("abcdefghijklmno"), N))
    return data.assign(a=rng.normal(2.0 * (data["level"] == "high")), b=rng.normal(1.0 * (data["x"] > 0.5)))


@pytest.fixture(scope="module")
def data():
    return simulated()


@pytest.fixture(scope="module")
def model(data):
    return bg.SEM(PAIR, data)


@pytest.fixture(scope="module")
def tree(model):
    return bg.grow_tree(model, PREDICTORS, seed=1)


@pytest.fixture(scope="module")
def forest(model):
    return bg.grow_forest(model, PREDICTORS, trees=15, seed=1)


def test_the_declared_order_is_used_and_the_printed_rule_is_the_routing(tree, data):
    assert tree.splits["condition"][0] == "level <= medium" and tree.splits["variable"].tolist() == [
        "level",
        "x",
        "x",
    ]
    for leaf, rule in tree.leaves["rule"].items():
        assert data.query(rule.replace("medium", "'medium'")).index.equals(
            data.index[tree.leaf_of(data) == leaf]
        )
    assert tree.leaf_of(data.astype({"level": str})[["level", "x"]][:1]).item() == tree.leaf_of()[0]
    assert all(words in str(tree) for words in ("log BF", "BIC -", "no evidence for a split", "mean_a"))


def test_leaves_hold_their_own_estimates_and_errors(tree, data):
    by_leaf, summary = data.groupby(tree.leaf_of(data))["a"], tree.summary()
    np.testing.assert_allclose(
        tree.leaves[["n", "mean_a", "var_a"]].T,
        [by_leaf.size(), by_leaf.mean(), by_leaf.var(ddof=0)],
        atol=1e-3,
    )
    np.testing.assert_allclose(summary.xs("mean_a", level=1)["se"], by_leaf.sem(ddof=0), rtol=0.01)
    np.testing.assert_allclose(tree.predict(data)["mean_a"], by_leaf.transform("mean"), atol=1e-3)


def test_the_change_in_bic(tree, data):
    def deviance(rows):
        return len(rows) * np.linalg.slogdet(rows[["a", "b"]].cov(ddof=0))[1]

    children = sum(deviance(rows) for _, rows in data.groupby(data["level"] == "high"))
    assert tree.splits["delta_bic"][0] == pytest.approx(children - deviance(data) + 5 * np.log(N), abs=1e-3)


def test_row_order_and_units_change_nothing(tree, data):
    other = data.assign(a=data["a"] * 1000, x=data["x"] * 10 + 2000).sample(frac=1, random_state=1)
    again = bg.grow_tree(bg.SEM(PAIR, other), PREDICTORS, seed=1)
    assert again.leaf_of().equals(tree.leaf_of())
    np.testing.assert_allclose(again.candidates["evidence"], tree.candidates["evidence"], atol=0.01)


def test_gaps_give_no_advantage_and_everyone_lands_in_a_leaf(data):
    rng = np.random.default_rng(1)
    gappy = data.assign(x=data["x"].mask(rng.random(N) < 0.25), noise=data["noise"].mask(rng.random(N) < 0.5))
    tree = bg.grow_tree(bg.SEM(PAIR, gappy), ["noise", "x"], seed=1)
    assert tree.splits["variable"].tolist() == ["x"] and "or missing" in tree.leaves["rule"][1]
    assert tree.leaves["n"].tolist() == tree.leaf_of(gappy).value_counts().sort_index().tolist()


def test_people_with_a_gap_join_the_side_that_they_resemble(data):
    tree = bg.grow_tree(bg.SEM(PAIR, data.assign(x=data["x"].mask(data["x"] > 1.2))), ["x"], seed=1)
    assert tree.splits["missing"].tolist() == ["no"] and tree.leaves["n"].is_monotonic_decreasing


def test_a_new_level_is_named(tree):
    with pytest.warns(UserWarning, match="extreme"):
        assert tree.leaf_of(pd.DataFrame({"level": ["extreme"], "x": [2.0]})).item() == 2


@pytest.mark.parametrize("shift", [1, 3])
def test_a_shift_in_a_mean_does_not_pass_for_a_change_in_variance(data, shift):
    runs = []
    for rng in np.random.default_rng(shift).spawn(8):
        shifted = data.assign(a=rng.normal(shift * (data["noise"] > 0.84)))
        runs.append(
            len(bg.grow_tree(bg.SEM(PAIR, shifted), ["noise"], focus="var_a", max_depth=1, seed=1).splits)
        )
    assert sum(runs) <= 2
    wider = shifted.assign(a=shifted["a"] * (1 + 0.5 * (data["noise"] > 0.84)))
    assert len(bg.grow_tree(bg.SEM(PAIR, wider), ["noise"], focus="var_a", max_depth=1, seed=1).splits) == 1


def test_honest_estimates_come_from_people_who_have_no_say_in_the_splits(data):
    model = bg.SEM(PAIR, data.assign(a=np.random.default_rng(2).normal(size=N)))
    options = {"alpha": 1, "max_depth": 5, "seed": 1}
    tree = bg.grow_tree(model, ["town", "noise"], honest=True, **options)
    assert tree.leaves["n"].sum() == N and tree.leaves["n_fitted"].sum() == N / 2
    for leaf, group in tree.groups.items():
        assert tree.leaves["mean_a"][leaf] == pytest.approx(
            model.data["a"][model.ids[group.people]].mean(), abs=1e-3
        )
    changed = model.ids[np.concatenate([group.people for group in tree.groups.values()])]
    other = model.update(data=model.data.assign(a=model.data["a"] + 5 * model.data.index.isin(changed)))
    moved = bg.grow_tree(other, ["town", "noise"], honest=True, **options)
    assert moved.splits["condition"][:3].tolist() == tree.splits["condition"][:3].tolist()


def test_pruning_an_overgrown_tree_gives_the_true_one(model, tree):
    overgrown = bg.grow_tree(model, PREDICTORS, alpha=1, max_depth=3, seed=1)
    pruned = overgrown.prune(folds=4)
    assert len(overgrown.leaves) == 8 and pruned.splits["condition"].equals(tree.splits["condition"])
    assert pruned.pruning.query("chosen")["leaves"].item() == 4 and set(pruned.leaves["stopped"]) == {
        "pruned"
    }
    assert Tree.from_dict(json.loads(json.dumps(pruned.to_dict(), allow_nan=False)), model).pruning.equals(
        pruned.pruning
    )


def test_stability(tree):
    table = tree.stability(10)
    assert (
        table.loc["level", "root"] == table.loc["x", "anywhere"] == 1 and table.loc["noise", "anywhere"] < 0.5
    )
    assert table.loc["x", "cut_50%"] == pytest.approx(0.5, abs=0.15)


def test_a_saved_tree_comes_back_whole(tree, data, tmp_path):
    tree.save(tmp_path / "tree.nc")
    loaded = bg.load(tmp_path / "tree.nc")
    assert str(loaded) == str(tree) and loaded.leaf_of(data).equals(tree.leaf_of(data))


def test_small_nodes_of_large_data_are_fitted_alike_on_a_narrower_target(model, monkeypatch):
    whole = bg.grow_tree(model, ["level"], max_depth=0, seed=1).grower.root
    [part] = whole.fitter.fit(whole, [whole.people[:100]])
    monkeypatch.setattr("bayesgmm.trees.fitter._WIDE", 500)
    narrow = part.narrowed()
    assert len(narrow.fitter.target.weights) == 128
    np.testing.assert_allclose(narrow.scores, part.scores, atol=1e-7)
    [first], [second] = (each.fitter.fit(each, [part.people[30:]]) for each in (part, narrow))
    assert first.loglik == pytest.approx(second.loglik)


def test_importance_overall_and_for_a_focus(forest):
    overall = forest.importance()
    assert overall.index[:2].tolist() == ["level", "x"] and overall["importance"][2:].abs().max() < 0.05
    # Moving a third of the people by two standard deviations costs 4 x 2 x 1/3 x 2/3 in deviance.
    assert 1.1 < overall.loc["level", "importance"] < 2.1
    for focus, first, other in (("mean_a", "level", "x"), ("mean_b", "x", "level")):
        own = forest.importance(focus)["importance"]
        assert own.index[0] == first and abs(own[other]) < own[first] / 5


def test_partial_dependence_and_proximity(forest, data):
    assert forest.partial_dependence("level")["mean_a"].to_dict() == pytest.approx(
        {"low": 0, "medium": 0, "high": 2}, abs=0.35
    )
    assert forest.partial_dependence("x", "mean_b", [-1, 2])["mean_b"].tolist() == pytest.approx(
        [0, 1], abs=0.3
    )
    near, high = forest.proximity(data[:100]).to_numpy(), (data["level"][:100] == "high").to_numpy()
    assert (near == near.T).all() and (near.diagonal() == 1).all()
    assert near[high][:, high].mean() > 5 * near[high][:, ~high].mean()
    assert np.corrcoef(forest.predict(data)["mean_a"], data["level"] == "high")[0, 1] > 0.95


def test_the_plots_show_the_results(tree, forest):
    texts = [text.get_text() for ax in tree.plot().axes for text in ax.texts]
    assert {"level > medium", "mean_a", f"{tree.leaves['mean_a'][4]:.3g}"} <= set(texts)
    assert forest.plot_importance().get_yticklabels()[-1].get_text() == "level"
    assert len(forest.plot_partial_dependence("town", ["mean_a", "mean_b"]).axes) == 2
    plt.close("all")


@pytest.mark.parametrize(
    ("predictors", "options", "says"),
    [
        (["lvel"], {}, "Did you mean 'level'"),
        (["a"], {}, "outcome"),
        ([], {}, "0 names"),
        (["x"], {"rule": "gini"}, "unknown"),
        (["x"], {"focus": ["mean_c"]}, "no free parameter"),
        (["x"], {"focus": "a ~ 1", "global_invariance": "intercept"}, "under two"),
        (["x"], {"global_invariance": ["intercept", "variance", "covariance"]}, "every parameter"),
        (["x"], {"rule": "cit", "focus": "mean_a"}, "no focus"),
        (["x"], {"min_leaf": 0}, "min_leaf"),
        (["x"], {"honest": 1.5}, "honest"),
    ],
)
def test_bad_arguments_are_named(model, predictors, options, says):
    with pytest.raises((bg.ModelError, bg.DataError), match=says):
        bg.grow_tree(model, predictors, **options)


def test_each_leaf_says_why_it_stopped(model, data):
    def reason(model=model, predictors=("level",), **options):
        return bg.grow_tree(model, predictors, seed=1, **options).leaves["stopped"].iloc[-1]

    assert reason(max_depth=0) == "depth limit"
    assert reason(min_leaf=600) == "too few people for two leaves of 600"
    assert reason(min_leaf=450) == "no predictor gives two leaves of 450"
    flat = data.assign(high=data["level"] == "high", a=data["a"].where(data["level"] != "high", 2.0))
    assert reason(bg.SEM(PAIR, flat), ["high"]) == "high: a child cannot be fitted"


@pytest.fixture(scope="module")
def mixed(data):
    return bg.MixedResponse(["b", "flag"], data.assign(flag=(data["a"] > 1) & (data["level"] != "low")))


def test_exhaustive_search_of_mixed_responses_is_mtmo(mixed):
    def twice_loglik(side):
        cells = rows.groupby([side, "flag"])["b"]
        shares = cells.transform("size") / rows.groupby(side)["b"].transform("size")
        return 2 * np.log(shares).sum() - N * np.log(((rows["b"] - cells.transform("mean")) ** 2).sum())

    rows = mixed.data.assign(x=mixed.data["x"].round(1))
    best = max(twice_loglik(rows["x"] <= cut) for cut in np.arange(-15.5, 15) / 10) - twice_loglik(
        rows["x"] < 99
    )
    tree = bg.grow_tree(mixed.update(data=rows), ["x"], rule="likelihood_ratio", max_depth=1, seed=1)
    assert tree.splits["evidence"][0] == pytest.approx(best)


@pytest.mark.parametrize("rule", ["bayes_factor", "score_test", "cit", "bic", "likelihood_ratio"])
def test_every_rule_finds_the_true_predictors_and_copes_with_a_pure_leaf(mixed, rule):
    tree = bg.grow_tree(mixed, PREDICTORS, rule=rule, alpha=0.01, seed=1)
    assert tree.splits["variable"][0] == "level" and set(tree.splits["variable"]) == {"level", "x"}
    pure = tree.leaves.loc[1]
    assert pure["probability[flag=True]"] < 1e-4 and np.isnan(pure["mean[b, flag=True]"])


def test_a_root_that_cannot_be_fitted_is_an_error(mixed):
    exact = mixed.update(data=mixed.data.assign(b=2.5 * mixed.data["flag"]), categorical=["flag"])
    with pytest.raises(bg.ModelError, match="root of the tree"):
        bg.grow_tree(exact, PREDICTORS, seed=1)


@pytest.fixture(scope="module")
def counts(data):
    long = (
        data[:300]
        .assign(id=[f"p{n}" for n in range(300)])
        .merge(pd.DataFrame({"age": range(8)}), how="cross")
    )
    rng, rate = np.random.default_rng(1), np.exp(0.5 + 0.15 * long["age"] * (long["level"] == "high"))
    long["y"] = rng.poisson(rate) * (rng.random(len(long)) > 0.3)
    return bg.GrowthMixture("y ~ age", long, subject="id", time="age", classes=1, family="zip")


def test_leaves_hold_zip_curves_and_posteriors(counts):
    tree = bg.grow_tree(counts, PREDICTORS, seed=1)
    assert tree.splits["condition"].tolist() == ["level <= medium"]
    np.testing.assert_allclose(
        tree.leaves[["coef[1, age]", "zero_share"]], [[0, 0.3], [0.15, 0.3]], atol=0.04
    )
    assert tree.leaf_of(counts.data).to_dict() == tree.leaf_of().to_dict() and len(tree.leaf_of()) == 300
    curve = tree.plot().axes[2].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), 0.7 * np.exp(0.5 + 0.15 * curve.get_xdata()), rtol=0.15)
    plt.close("all")
    wald, draws = tree.summary(), tree.posteriors(method="laplace")
    assert ((draws["estimate"] - wald["estimate"]).abs() / wald["se"]).max() < 0.3
    assert len(tree.leaf_model(2).ids) == tree.leaves["n"][2]


def two_classes(flat, rising):
    """A tree of flat and rising people, whose curves change by these amounts in the last quarter."""
    rng, late = np.random.default_rng(1), np.arange(600)[:, None] >= 450
    y = np.where(rng.random((600, 1)) < 0.3, np.arange(5.0) + rising * late, 1.5 + flat * late)
    data = long_form(y + rng.normal(0, 0.5, y.shape), np.arange(5), late=late[:, 0], w=rng.uniform(1, 3, 600))
    model = bg.GrowthMixture("y ~ t", data, subject="id", time="t", classes=2, weights="w")
    return bg.grow_tree(model, ["late"], seed=1)


def test_a_leaf_revives_a_class_that_its_parent_left_empty():
    assert sorted(two_classes(2.0, 1.0).estimates.loc[2, ["coef[1, t]", "coef[2, t]"]]) == pytest.approx(
        [0, 1], abs=0.1
    )


def test_a_weighted_mixtures_leaves_have_one_numbering_and_their_own_intervals():
    """The rising class is the higher one overall, but the lower in the second leaf."""
    tree = two_classes(0.0, -1.0)
    wald, draws = tree.summary(), tree.posteriors(method="laplace")
    pd.testing.assert_frame_equal(wald.loc[1], tree.leaf_model(1).mle(1).summary(), rtol=1e-2, atol=1e-4)
    assert wald["estimate"][2]["coef[2, t]"] == pytest.approx(1, abs=0.1)
    assert ((draws["estimate"] - wald["estimate"]).abs() / wald["se"]).max() < 0.4
    assert (draws["sd"] / wald["se"]).to_numpy() == pytest.approx(1, abs=0.25)


def test_constraints_on_a_growth_model(counts):
    assert bg.grow_tree(counts, PREDICTORS, focus="zero_share", seed=1).splits.empty
    assert bg.grow_tree(counts, PREDICTORS, local_invariance="coef[age]", seed=1).splits.empty
    held = bg.grow_tree(counts, PREDICTORS, global_invariance="zero_share", seed=1).leaves["zero_share"]
    assert held.tolist() == pytest.approx([counts.mle(seed=1).parameters["zero_share"]] * 2, abs=1e-5)


def test_a_curved_constraint_holds_in_weighted_trees_with_random_effects(counts):
    data, rng = counts.data, np.random.default_rng(2)
    person, high = pd.factorize(data["id"])[0], data["level"] == "high"
    level, slope = rng.normal(size=(2, 300))[:, person]
    data = data.assign(
        y=level * (1 + high) + (0.3 * slope + high) * data["age"] + rng.normal(size=len(data)),
        w=1.0 + person % 3,
    )
    model = bg.GrowthMixture(
        "y ~ age + (1 + age | id)", data, subject="id", time="age", classes=1, weights="w"
    )
    tree = bg.grow_tree(model, PREDICTORS, global_invariance="random_sd[Intercept]", max_depth=1, seed=1)
    assert tree.splits["variable"].tolist() == ["level"]
    assert tree.leaves["random_sd[Intercept]"].tolist() == pytest.approx(
        [model.mle(seed=1).parameters["random_sd"][0]] * 2
    )
    assert tree.leaves["random_sd[age]"].tolist() == pytest.approx([0.3, 0.3], abs=0.08)
    with pytest.raises(bg.ModelError, match="sampling weights"):
        bg.grow_tree(model, PREDICTORS, rule="bic")


def test_a_predictor_that_changes_within_a_person_is_refused(counts):
    with pytest.raises(bg.DataError, match=r"'age' must have one value per person.*p0"):
        bg.grow_tree(counts, ["age"])
