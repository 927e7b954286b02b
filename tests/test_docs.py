"""Execute the code in the documentation and examples, and check the documentation's links."""

import re
import runpy
import subprocess
import sys
from fractions import Fraction
from inspect import getdoc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sklearn

import skvar
from skvar._structural import priors

PROJECT_ROOT = Path(__file__).parents[1]
DOC_PAGES = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
EXAMPLE_SCRIPTS = sorted(PROJECT_ROOT.glob("examples/*.py"))


def extract_python_code(page):
    """Concatenate the fenced Python blocks of a Markdown file."""
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def extract_anchors(page):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Provide a function that runs a script as `__main__` in a temporary working directory."""

    def run_as_main(path):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(path)])
        with plt.rc_context(), sklearn.config_context():
            runpy.run_path(str(path), run_name="__main__")

    yield run_as_main
    plt.close("all")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    "page", list(filter(extract_python_code, DOC_PAGES)), ids=lambda page: page.name
)
def test_documentation_code_runs(page, tmp_path, run_script):
    script, code = tmp_path / "page.py", extract_python_code(page)
    script.write_text(code, "utf-8")
    # A new interpreter takes seconds to start. Dask workers need one, to import the script.
    if page.name != "README.md" and "Client(" not in code:
        run_script(script)
        return
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "ConvergenceWarning" not in process.stderr


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("example", EXAMPLE_SCRIPTS, ids=lambda path: path.name)
def test_example_runs_and_prints_output(example, run_script, capsys):
    run_script(example)
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", DOC_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([^)]+))?\)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if anchor:
            assert anchor in extract_anchors(path)


def test_public_docstrings_have_examples():
    public_objects = [getattr(skvar, name) for name in skvar.__all__ if name != "datasets"]
    public_objects += [getattr(skvar.datasets, name) for name in skvar.datasets.__all__]
    assert [obj.__name__ for obj in public_objects if ">>>" not in getdoc(obj)] == []


def test_model_page_lists_every_prior_with_its_value():
    page = (PROJECT_ROOT / "docs" / "model.md").read_text(encoding="utf-8").replace("−", "-")
    documented = {
        name: [float(Fraction(number)) for number in cell.split(", ")]
        for name, cell in re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", page, re.MULTILINE)
    }
    expected = {
        name: np.ravel(value).tolist() for name, value in vars(priors).items() if name.isupper()
    }
    assert documented == expected
    assert len(expected) <= 40
