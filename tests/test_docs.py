"""The code in the README, the manual and the examples runs. The longest examples run in benchmarks/speed.py."""

import re
import runpy
from pathlib import Path

import calls
import jobs
import matplotlib.pyplot as plt
import pytest

import bayesgmm as bg

ROOT = Path(__file__).parent.parent
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - set(jobs.LONG_EXAMPLES))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example"])
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text())], ids=lambda page: page.name
)
def test_page_runs(page):
    exec(compile("\n".join(CODE.findall(page.read_text())), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(
    "script",
    EXAMPLES,
    ids=lambda script: script.name,
)
def test_example_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_links_lead_to_files():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", CODE.sub("", page.read_text())):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_benchmark_makes_every_public_call():
    """Families, priors and errors are only arguments or results of other calls."""
    code, api = "\n".join(calls.CALLS.values()), (ROOT / "docs/api.md").read_text()
    functions = [name for name in bg.__all__ if name.islower()]
    models = ["GrowthMixture", "MultiTrajectory", "DualTrajectory", "SEM", "MixedResponse"]
    methods = re.findall(r"`\.(\w+)\(", api)
    assert len(methods) > 40
    assert [name for name in (*functions, *models, *methods) if f".{name}(" not in code] == []
