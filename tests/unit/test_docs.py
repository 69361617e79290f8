import re
import runpy
from pathlib import Path

from ridgeline_db.views import VIEWS

ROOT = Path(__file__).parents[2]


def test_the_command_reference_is_current():
    render = runpy.run_path(str(ROOT / "infra/write_cli_reference.py"))["render"]
    assert (ROOT / "docs/cli.md").read_text() == render(), "run `make docs`"


def test_every_column_is_documented():
    page = (ROOT / "docs/sql.md").read_text()
    assert [
        f"{name}.{c.name}" for name, view in VIEWS.items() for c in view.selected_columns if f"`{c.name}`" not in page
    ] == []


def test_the_example_queries_run(lab):
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
    assert queries and all(lab.query(sql).columns for sql in queries)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
