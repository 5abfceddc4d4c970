import re
import runpy
import subprocess
import sys

import pytest

from rlds_bridge.cli import main
from support.toy_data import ROOT, SHARED, needs_shared, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    assert main(["demo", "--output", str(tmp_path / "data/reach"), "--batches", "1"]) == 0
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


def test_the_dataset_table_is_current():
    generated = runpy.run_path(str(ROOT / "docs/make_catalogue.py"))["text"]()
    assert (ROOT / "docs/catalogue.md").read_text() == generated, "Run docs/make_catalogue.py."
