import re
import runpy
from pathlib import Path

import pytest

import ridgeline
from ridgeline_db.views import VIEWS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["cli", "python"])
def test_a_generated_reference_is_current(page):
    render = runpy.run_path(str(ROOT / f"infra/write_{page}_reference.py"))["render"]
    assert (ROOT / f"docs/{page}.md").read_text() == render(), "run `make docs`"


def test_dir_lists_the_api_and_the_reference_has_all_of_it():
    page = (ROOT / "docs/python.md").read_text()
    assert dir(ridgeline) == sorted(re.findall(r"^## (\w+)$", page, re.MULTILINE))


def test_every_column_is_documented():
    page = (ROOT / "docs/sql.md").read_text()
    assert [
        f"{name}.{c.name}" for name, view in VIEWS.items() for c in view.selected_columns if f"`{c.name}`" not in page
    ] == []


def test_the_example_queries_run(lab):
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
    assert queries and all(lab.query(sql).columns for sql in queries)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"
