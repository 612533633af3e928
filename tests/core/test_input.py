"""Formulas, and input that must be refused before anything is compiled."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import simulated
from hypothesis import given
from hypothesis import strategies as st

import bayesgmm as bg
from bayesgmm.data.design import Design
from bayesgmm.data.patterns import distinct_rows

DATA = simulated.delinquency(60, seed=1)


def build(data=DATA, formula="y ~ poly(t, 2)", **options):
    return bg.GrowthMixture(
        formula, data, **{"subject": "id", "time": "t", "classes": 2, "family": "zip"} | options
    )


def changed(column, value, row=20):
    data = DATA.astype({column: object if isinstance(value, str) else float})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (changed("y", -1), {}, "'y'.* -1 .*id 1"),
        (changed("y", 0.5), {}, "'y'.* 0.5 .*id 1"),
        (changed("y", np.inf), {}, "'y'.* inf .*id 1"),
        (changed("y", "n/a"), {}, "'y'.*'n/a'.*id 1"),
        (changed("y", 2), {"family": "bernoulli"}, "0 or 1"),
        (changed("id", np.nan), {}, "'id' is empty in row 20"),
        (pd.concat([DATA, DATA.iloc[[20]]]), {}, "'t'.* 15 .*id 1.*two rows"),
        (changed("daring", 7), {"membership": "~ daring"}, r"'daring'.*one value per person.*id 1\)"),
        (DATA, {"membership": "~ darring"}, "Did you mean 'daring'"),
        (DATA.assign(y=0), {}, "0 in every row"),
        (DATA.iloc[:0], {}, "the table is empty"),
        (DATA.assign(t=pd.to_datetime(DATA["t"], unit="D")), {}, "'t' holds dates"),
        (DATA.assign(e=-1.0), {"family": bg.Poisson("e")}, "'e'.* -1 "),
        ("data.csv", {}, "must be a pandas DataFrame"),
    ],
)
def test_bad_data(data, options, message):
    with pytest.raises(bg.DataError, match=message):
        build(data, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 0}, "classes=0"),
        ({"classes": 2.5}, "classes=2.5"),
        ({"reference": 3}, "reference=3"),
        ({"family": "gamma"}, "'gamma' is unknown"),
        ({"formula": "poly(t, 2)"}, "outcome ~ terms"),
        ({"formula": "y ~ t + I(2 * t)"}, "repeats"),
        ({"formula": "y ~ t + (1 | daring)"}, "grouped by the subject"),
        ({"formula": "y ~ t + open('x')"}, "'open'"),
        ({"formula": "y ~ I(__import__('os').getpid())"}, "formulas do not offer"),
        ({"orders": (1, 2, 2)}, "one degree for each"),
        ({"orders": (1, 3)}, "orders=3"),
        ({"membership": "~ y"}, "'y' is the outcome"),
        ({"priors": {"slope": bg.Prior("Normal", sigma=1)}}, "no prior named 'slope'"),
        ({"priors": {"level": bg.Prior("HalfNormal", sigma=1)}}, "cannot be HalfNormal"),
    ],
)
def test_bad_model(options, message):
    with pytest.raises(bg.ModelError, match=message):
        build(**options)


@pytest.mark.parametrize("terms", ["t + t^2", "t + t**2", "t + I(t^2)", "t + I(t ** 2)", "poly(t, 2)"])
def test_every_spelling_of_a_square_is_a_square(terms):
    assert Design(terms, DATA).matrix(DATA) == pytest.approx(np.vander(DATA["t"], 3, increasing=True))


def test_piecewise_terms_factors_and_odd_names():
    data = DATA.rename(columns={"daring": "is daring"}).assign(
        **{"home.type": np.where(DATA["id"] % 2, "a", "b")}
    )
    x = Design("t + pmax(t - 17, 0) + `is daring` * home.type", data).matrix(data)
    b = data["home.type"] == "b"
    assert x[:, 2:] == pytest.approx(
        np.column_stack([(data["t"] - 17).clip(0), data["is daring"], b, b * data["is daring"]])
    )


def test_knots_and_codings_are_frozen():
    data = DATA.assign(sex=np.where(DATA["id"] % 2, "f", "m"))
    design = Design("bs(t, df=4) + sex + scale(daring)", data)
    assert design.matrix(data.iloc[18:21]) == pytest.approx(design.matrix(data)[18:21])
    with pytest.raises(bg.DataError, match="'sex' has the level 'x'"):
        design.matrix(data.assign(sex="x"))


def test_people_and_rows_left_out_are_counted():
    data = DATA.assign(y=DATA["y"].mask((DATA["id"] == 3) | ((DATA["id"] == 4) & (DATA["t"] > 10))))
    model = build(data)
    assert set(model.ids) == set(range(60)) - {3}
    assert "29 rows missing y; 1 person with no usable row" in repr(model)


def test_the_callers_data_and_jax_settings_are_untouched():
    import jax

    data, before = DATA.copy(), jax.config.jax_enable_x64
    build(data, classes=1).mle(1)
    pd.testing.assert_frame_equal(data, DATA)
    assert jax.config.jax_enable_x64 == before


def test_importing_the_package_loads_no_library():
    code = "import sys, bayesgmm; sys.exit(bool({'numpy', 'pandas', 'pymc', 'jax'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.1, 0.1 + 1e-16, 2.0])), min_size=1))
def test_rows_are_merged_exactly_when_equal(rows):
    first, kind = distinct_rows(np.array(rows).T)
    assert [rows[first[k]] for k in kind] == rows
    assert len(first) == len(set(rows))


def test_rows_used_keep_a_covariate_that_stands_on_an_unused_row():
    baseline = DATA["t"] == 10
    model = build(
        DATA.assign(y=DATA["y"].mask(baseline), daring=DATA["daring"].where(baseline)), membership="~ daring"
    )
    assert model.rows_used["daring"].tolist() == DATA.loc[~baseline, "daring"].tolist()


def test_a_labelled_outcome_and_time_are_fitted_as_their_numbers(tmp_path):
    data = DATA.query("t < 13").assign(y=lambda rows: (rows["id"] + rows["t"]) % 2)
    labels = {"y": {0: "absent", 1: "present"}, "t": {10: "baseline", 11: "midway", 12: "end"}}
    pyreadstat.write_sav(data, str(tmp_path / "study.sav"), variable_value_labels=labels)
    read, plain = (
        build(each, "y ~ t", family="bernoulli") for each in (bg.read_table(tmp_path / "study.sav"), data)
    )
    assert np.array_equal(read.panel.frame[["t", "y"]], plain.panel.frame[["t", "y"]])
