import json
import os
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

import bayesgmm as bg

if (
    "PYTEST_XDIST_WORKER" in os.environ
):  # the other workers have the other cores; test_cores.py overrules this
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


class Shared:
    """The reference data sets and other software's results on them."""

    def __init__(self, root):
        self.root = root

    def data(self, name):
        return pd.read_csv(self.root / "data" / name)

    def reference(self, name):
        return json.loads((self.root / "reference" / name).read_text())


@pytest.fixture(scope="session")
def shared():
    root = os.environ.get("BAYESGMM_SHARED")
    if root:
        return Shared(Path(root))
    reason = "set BAYESGMM_SHARED to the folder that holds the reference data/ and reference/"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def cambridge(shared):
    """Three ZIP classes with two risk factors, on the Cambridge study."""
    return bg.GrowthMixture(
        "convictions ~ poly(age, 2)",
        shared.data("cambridge_counts.csv"),
        subject="id",
        time="age",
        classes=3,
        family="zip",
        membership="~ daring + poor_rearing",
    )
