"""The code in the docs runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    )


def pages_with(language):
    marks = {"engines.md": [pytest.mark.heavy]}
    return [
        pytest.param(page, id=page.name, marks=marks.get(page.name, [])) for page in PAGES if blocks(page, language)
    ]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, tmp_path, request):
    if 'Llama("model.gguf"' in blocks(page, "python"):
        (tmp_path / "model.gguf").symlink_to(request.getfixturevalue("smol_gguf"))
    (tmp_path / "example.py").write_text(blocks(page, "python"), encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_shell_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-euo", "pipefail", "-c", blocks(page, "sh")], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-").replace(",", "") for title in titles]
