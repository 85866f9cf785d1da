import ast
import configparser
import re
from graphlib import TopologicalSorter
from pathlib import Path

from ptyrecon.analysis.diagnostics.grading import DOUBTS

ROOT = Path(__file__).parents[1]


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_of(path): ast.parse(path.read_text()) for path in (ROOT / "ptyrecon").rglob("*.py")}


def imported_by(module):
    """Wherever in the file, also for types alone."""
    imports = [node for node in ast.walk(TREES[module]) if isinstance(node, ast.ImportFrom)]
    names = [(node.module, f"{node.module}.{alias.name}") for node in imports for alias in node.names]
    return {inner if inner in TREES else outer for outer, inner in names} & TREES.keys()


def test_no_file_imports_itself_by_way_of_others():
    assert len(list(TopologicalSorter({name: imported_by(name) for name in TREES}).static_order())) == len(
        TREES
    )


def test_imports_point_down_the_table_in_the_manual():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert set(order) == {path.parent.name for path in ROOT.glob("ptyrecon/*/__init__.py")}
    for depth, package in enumerate(order):
        for module in (name for name in TREES if name.split(".")[1:2] == [package]):
            assert not {name.split(".")[1] for name in imported_by(module)} & set(order[:depth]), module


def test_a_wheel_has_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert set(map(module_of, ROOT.glob("ptyrecon/**/__init__.py"))) <= set(
        setup["options"]["packages"].split()
    )


def test_the_manual_explains_every_warning():
    calls = [node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    firsts = [call.args[0] for call in calls if getattr(call.func, "id", "") == "RunWarning"]
    codes = {first.value for first in firsts if isinstance(first, ast.Constant)} | set(DOUBTS)
    assert len(codes) > 40
    assert codes <= set(re.findall(r"`(\w+)`", (ROOT / "docs/warnings.md").read_text()))


def test_the_manuals_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)


def test_ci_runs_the_test_command_of_the_readme():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text()
