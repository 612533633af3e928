import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import bayesgmm as bg
from bayesgmm.inference.target import Target
from bayesgmm.storage import file as storage
from bayesgmm.storage.values import Reader, Writer

SAVED = Path(__file__).with_name("saved")


def again(result, folder, **options):
    result.save(folder / "result.nc", **options)
    return bg.load(folder / "result.nc")


def round_trip(value):
    writer = Writer()
    return Reader(writer.arrays)(json.loads(json.dumps(writer(value))))


@pytest.fixture(scope="module")
def saved(posterior, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    posterior.save(path)
    return path


def edited(saved, folder, change):
    path = folder / "edited.nc"
    path.write_bytes(saved.read_bytes())
    with h5py.File(path, "r+") as file:
        change(file)
    return path


def replaced(old, new):
    def change(file):
        assert old in file.attrs["bayesgmm"]
        file.attrs["bayesgmm"] = file.attrs["bayesgmm"].replace(old, new)

    return change


@pytest.mark.parametrize("kind", ["posterior", "estimate"])
def test_a_loaded_fit_gives_exactly_the_same_tables(kind, request, study, tmp_path):
    fit = request.getfixturevalue(kind)
    loaded = again(fit, tmp_path)
    assert type(loaded) is type(fit) and repr(loaded) == repr(fit) and repr(loaded.model) == repr(fit.model)
    for table in ("summary", "membership", "classification", "trajectories", "odds_ratios"):
        assert_frame_equal(getattr(loaded, table)(), getattr(fit, table)(), check_exact=True)
    assert_frame_equal(loaded.predict(study), fit.predict(study), check_exact=True)
    both = bg.compare({"before": fit, "after": loaded})
    assert both.loc["before"].equals(both.loc["after"])


def test_arviz_opens_the_file(saved, posterior):
    opened = az.from_netcdf(saved)
    xr.testing.assert_equal(opened["posterior"].dataset, posterior.idata["posterior"].dataset)
    assert az.summary(opened, var_names="share", round_to="none")["mean"].tolist() == pytest.approx(
        posterior.shares.tolist()
    )
    assert az.loo(opened).elpd == pytest.approx(posterior.loo().elpd, abs=0.3)


def test_a_sweep_saves_its_data_once(sweep, tmp_path):
    loaded = again(sweep, tmp_path)
    assert_frame_equal(loaded.table, sweep.table, check_exact=True)
    assert repr(loaded) == repr(sweep) and repr(loaded.best) == repr(sweep.best)
    with xr.open_datatree(tmp_path / "result.nc") as file:
        assert sum(array.dtype == np.uint8 for array in file["bayesgmm"].values()) == 1


def test_only_needed_columns_are_stored(estimate, tmp_path):
    assert list(again(estimate, tmp_path).model.data) == ["id", "t", "y", "area"]
    assert "address" in again(estimate, tmp_path, keep=["address"]).model.data
    with pytest.raises(bg.DataError, match="Did you mean 'address'"):
        estimate.save(tmp_path / "fit.nc", keep=["adress"])


def test_names_in_the_index_are_not_stored(model):
    named = model.update(data=model.data.set_index("address"))
    assert round_trip(named).data.index.equals(pd.RangeIndex(len(model.data)))


@pytest.mark.parametrize(
    "column",
    [
        ["007", "7", None],
        pd.Series([7, "7", 7.5], dtype=object),
        pd.Series([True, None, False], dtype=object),
        pd.Series([1, 2, 2**60 + 1], dtype=object),
        pd.array([1, None, 3], "Int32"),
        np.array([0.1, np.nan, 3], "float32"),
        pd.Categorical([3, 1, None], [3, 2, 1], ordered=True),
        pd.Categorical(["low", "high", "low"], ["low", "medium", "high"], ordered=True),
        pd.cut([1, 5, 9], [0, 3, 10]),
        pd.to_datetime(["2020-01-01", None, "2021-05-06"]),
    ],
    ids=lambda column: str(getattr(column, "dtype", "text")),
)
def test_columns_and_ids_keep_their_type(column):
    data = pd.DataFrame({"x": column, 5: 1.0})
    assert_frame_equal(round_trip(data), data, check_exact=True)
    for index in ("x", ["x", 5]):
        indexed = data.dropna().assign(y=1).set_index(index)
        assert_frame_equal(round_trip(indexed), indexed, check_exact=True, check_column_type=False)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('aé"\\', max_size=3),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner)
            | st.dictionaries(st.integers() | st.sampled_from(["class", "array"]), inner)
        ),
    )
)
def test_plain_values_come_back(value):
    assert round_trip(value) == value


def test_a_users_own_family_is_refused_before_writing(model):
    @dataclass(frozen=True)
    class ZIP(bg.ZIP):
        pass

    with pytest.raises(bg.ModelError, match="cannot be saved"):
        Writer()(model.update(family=ZIP()))


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_every_released_format_opens_whole(path):
    fit, expected = bg.load(path), json.loads(path.with_suffix(".json").read_text())
    assert [fit.bic, fit.waic().elpd, fit.loo().elpd] == pytest.approx(
        [expected[k] for k in ("bic", "waic", "loo")]
    )
    assert fit.summary()["estimate"].to_dict() == pytest.approx(expected["summary"])
    assert fit.membership()["p1"].tolist() == pytest.approx(expected["p1"])
    assert fit.trajectories([11, 17])["estimate"].tolist() == pytest.approx(expected["curve"])


def test_the_current_format_has_a_saved_fit():
    assert (SAVED / f"format_{storage.FORMAT}.nc").exists()


def test_draws_survive_a_change_of_working_coordinates(saved, posterior, monkeypatch):
    build = Target.__init__

    def changed(self, problem):
        build(self, problem)
        self.data = self.data | {"_centre": self.centre + 0.3, "_unit": -0.7 * self.unit}

    monkeypatch.setattr(Target, "__init__", changed)
    loaded = bg.load(saved)
    assert np.abs(loaded.points - posterior.points).mean() > 0.1
    assert_frame_equal(loaded.summary().iloc[:, :4], posterior.summary().iloc[:, :4], rtol=1e-6)
    assert loaded.loo().elpd == pytest.approx(posterior.loo().elpd)


def test_priors_survive_a_change_of_defaults(saved, tmp_path):
    def change(file):
        contents = json.loads(file.attrs["bayesgmm"])
        dict(contents["dict"])["model"]["priors"]["share"]["sigma"] = 3.0
        file.attrs["bayesgmm"] = json.dumps(contents)

    assert repr(bg.load(edited(saved, tmp_path, change)).model.priors["share"]) == "Normal(mu=0, sigma=3)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replaced('"ZIP"', '"os.system"'), "'os.system', which this version does not know"),
        (replaced("poly(t, 2)", "I(open('ran', 'w').write('x') * t)"), "formulas do not offer|no column"),
        (replaced("poly(t, 2)", "poly(t, 1)"), "Cannot load"),
        (replaced('"~ area"', '"~ 1"'), "Cannot load"),
        (lambda file: file.attrs.modify("bayesgmm_format", 99), "upgrade"),
        (lambda file: file.pop("posterior"), "damaged"),
    ],
)
def test_an_altered_file_is_refused_and_runs_nothing(saved, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bg.DataError, match=message):
        bg.load(edited(saved, tmp_path, change))
    assert not Path("ran").exists()


def test_another_likelihood_is_noticed(saved, monkeypatch):
    monkeypatch.setattr(bg.ZIP, "constant", lambda self, y: np.zeros_like(y))
    with pytest.raises(bg.DataError, match="stored log-likelihood"):
        bg.load(saved)


def test_cut_short_and_foreign_files_get_a_clear_error(saved, posterior, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "bad.nc"
    for content in (b"", b"id,y\n1,2\n", whole[:100], whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(bg.DataError, match=r"bad\.nc: it is cut short, damaged or not a saved fit"):
            bg.load(path)
    posterior.idata.to_netcdf(path)
    with pytest.raises(bg.DataError, match="not one that save"):
        bg.load(path)
    with pytest.raises(bg.DataError, match="no file"):
        bg.load(tmp_path / "absent.nc")


def test_a_flipped_bit_in_an_array_is_noticed(saved, tmp_path):
    with h5py.File(saved) as file:
        starts = [
            array.id.get_chunk_info(0).byte_offset for array in file["bayesgmm"].values() if array.chunks
        ]
    assert len(starts) > 5
    for start in starts[::3]:
        content = bytearray(saved.read_bytes())
        content[start + 9] ^= 1
        (tmp_path / "bad.nc").write_bytes(content)
        with pytest.raises(bg.DataError, match="damaged"):
            bg.load(tmp_path / "bad.nc")


def test_ctrl_c_during_a_save_keeps_the_old_file(estimate, tmp_path, monkeypatch):
    def interrupted(groups, file):
        file.write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)

    path = tmp_path / "fit.nc"
    path.write_bytes(b"old")
    monkeypatch.setattr(storage, "_write", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    with pytest.raises(KeyboardInterrupt):
        estimate.save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_replacing_a_file_keeps_its_permissions(estimate, tmp_path):
    (tmp_path / "result.nc").touch(0o600)
    again(estimate, tmp_path)
    assert (tmp_path / "result.nc").stat().st_mode & 0o777 == 0o600
