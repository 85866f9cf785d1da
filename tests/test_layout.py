import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down_the_table_in_the_manual():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    for depth, package in enumerate(order):
        for path in (ROOT / "ptyrecon" / package).rglob("*.py"):
            imported = {
                node.module
                for node in ast.walk(ast.parse(path.read_text()))
                if isinstance(node, ast.ImportFrom)
            }
            assert not {name.split(".")[1] for name in imported if name.startswith("ptyrecon.")} & set(
                order[:depth]
            ), path
    assert set(order) == {path.parent.name for path in ROOT.glob("ptyrecon/*/__init__.py")}


def test_ci_runs_the_test_command_of_the_readme():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text()
