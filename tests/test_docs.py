import re
import runpy
import subprocess
import sys

import pytest

import rlds_bridge as rb
from support.toy_data import ROOT, SHARED, needs_shared, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    if page.name != "README.md":  # its example needs nothing before it, and the other pages use what that writes
        rb.write_demo_dataset(tmp_path / "data/reach")
    assert python("\n".join([*blocks(page), "print('the end')"]), cwd=tmp_path).endswith("the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[^):]*\)", page.read_text()):
        assert (page.parent / target).exists(), target


@needs_shared
def test_the_oxe_example():
    command = [sys.executable, ROOT / "docs/examples/oxe_dataloader.py", SHARED / "oxe", "--batches", "3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "images [16, 2, 256, 256, 3], actions [16, 2, 4, 7]" in done.stdout, done.stderr


@pytest.mark.parametrize("page", ["catalogue", "api"])
def test_a_generated_page_is_current(page):
    generated = runpy.run_path(str(ROOT / f"docs/make_{page}.py"))["text"]()
    assert (ROOT / f"docs/{page}.md").read_text() == generated, f"Run docs/make_{page}.py."


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    sources = [str(path) for folder in ("bridge", "docs", "tests") for path in (ROOT / folder).rglob("*.py")]
    assert named and [name for name in named if not any(source.endswith(f"/{name}") for source in sources)] == []
