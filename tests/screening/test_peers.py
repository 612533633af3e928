"""The learners against glmnet, hierNet, earth, gbm, ranger and rpart."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesgmm as bg
from bayesgmm.screening.cases import build_cases
from bayesgmm.screening.mars import Mars
from bayesgmm.screening.tree import Tree

OUTCOMES = {"diabetes": "progression", "friedman1": "y", "pima": "diabetic"}


@pytest.fixture(scope="module", params=OUTCOMES)
def case(request, shared):
    data, outcome = shared.data(f"{request.param}.csv"), OUTCOMES[request.param]
    return SimpleNamespace(
        data=data,
        outcome=outcome,
        peers=shared.reference(f"screening/{request.param}.json"),
        cases=build_cases(data, outcome, None, None),
        result=bg.explore(data, outcome, methods="linear", seed=1),
    )


def test_penalised_coefficients_match_glmnet(case):
    for run in case.peers["glmnet"]:
        method = {0: "ridge", 0.5: "elastic_net", 1: "lasso"}[run["alpha"]]
        path = case.result.path(method, [fit["lambda"] for fit in run["fits"]])
        expected = pd.DataFrame([fit["coefficients"] for fit in run["fits"]])
        assert list(path.columns[1:]) == list(expected.columns[1:])
        np.testing.assert_allclose(path, expected, rtol=0, atol=1e-4)


def test_hierarchical_lasso_matches_hiernet(case):
    for run in case.peers["hiernet"]:
        table = case.result.hierarchical_lasso(run["lam"], strong=run["strong"])
        assert table.attrs["objective"] == pytest.approx(run["objective"], rel=1e-3)
        main = pd.Series(run["main"])
        ours = table["coefficient"].reindex(main.index, fill_value=0)
        np.testing.assert_allclose(ours, main, atol=0.01 * main.abs().max())


def test_mars_is_as_good_as_earth(case):
    for run in case.peers["earth"]:
        assert Mars(case.cases.predictors.x, case.cases.y, run["degree"]).gcv == pytest.approx(
            run["gcv"], rel=0.03
        )


def test_leading_variables_agree_with_gbm_and_ranger(case):
    """The peers' figures are means over seeds, so ours are too."""
    runs = [bg.explore(case.data, case.outcome, methods=["boosting", "forest"], seed=s) for s in (1, 2, 3)]
    found = sum(run.importance for run in runs)
    for ours, theirs in (("boosting", "gbm"), ("forest", "ranger")):
        peer = pd.Series({row["variable"]: row["mean"] for row in case.peers[theirs]["importance"]})
        assert set(found[ours].nlargest(3).index) == set(peer.nlargest(3).index)
        assert found[ours].corr(peer) > 0.95


def test_the_tree_starts_as_rpart_does(case):
    tree = Tree(case.cases.predictors.x, case.cases.y, 0.01).table(case.cases.predictors, case.cases.outputs)
    root, (name, _, cut) = case.peers["rpart"]["splits"][0], tree["condition"][1].split()
    assert (name, float(cut)) == (root["variable"], pytest.approx(root["cut"], rel=1e-5))
