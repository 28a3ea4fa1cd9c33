"""`lint-imports` keeps the layers. It judges folders, so this looks for circles among single files."""

import ast

import networkx as nx

from tests.support import ROOT


def import_graph(root, packages):
    """Imports inside functions and those for type checkers count too."""
    files = [file for package in packages for file in (root / package).rglob("*.py")]
    modules = {".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file for file in files}
    graph = nx.DiGraph()
    for module, file in modules.items():
        for node in ast.walk(ast.parse(file.read_bytes())):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                source = getattr(node, "module", None)
                candidates = [f"{source}.{alias.name}", source] if source else [alias.name]
                graph.add_edges_from([(module, name) for name in candidates if name in modules][:1])
    return graph


def circles(graph):
    return [sorted(part) for part in nx.strongly_connected_components(graph) if len(part) > 1]


def test_no_files_import_each_other_in_a_circle():
    graph = import_graph(ROOT, ["ctr", "generators", "fitting"])
    assert graph.has_edge("ctr.api.solving", "ctr.solvers.running")
    assert circles(graph) == []


def test_a_circle_through_a_function_is_found(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p" / "a.py").write_text("from p import b")
    (tmp_path / "p" / "b.py").write_text("def f():\n    import p.a")
    assert circles(import_graph(tmp_path, ["p"])) == [["p.a", "p.b"]]
