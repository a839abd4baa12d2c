"""The notebooks, and every example in the README and the docs, run as written."""

import os
import re
import shlex
import subprocess

import matplotlib.pyplot as plt
import pytest
from helpers import ROOT

from rnn_dmft.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch):
    """Python blocks share one namespace. `.ci/run` runs the README's install commands."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for language, text in blocks(page):
        assert language in ("python", "toml", "sh", "text")
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "toml":
            (tmp_path / "sweep.toml").write_text(text, encoding="utf-8")
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
            for command in re.findall(r"^rnn-dmft (.*)", text, re.M):
                assert main(shlex.split(command, comments=True)) == 0
    plt.close("all")
    pictures = [plt.imread(path) for path in tmp_path.rglob("*.png")]
    assert all(picture.std() > 0.05 for picture in pictures)
    assert len(list(tmp_path.glob("figures/*"))) == (6 if page.name == "interface.md" else 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebook(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, 4)
    environment = {k: v for k, v in os.environ.items() if k != "MPLBACKEND"} | {
        "RNN_DMFT_QUICK": "1"
    }
    nbclient.NotebookClient(notebook, timeout=400).execute(cwd=tmp_path, env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("precision: float64" in output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
