"""Call trees as networkx graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, quoted
from ctr.formats.document import call_entries, check_size, read_document, top_fields
from ctr.model.tree import CallTree

if TYPE_CHECKING:
    import networkx as nx


def as_call_tree(source: CallTree | nx.DiGraph) -> CallTree:
    return source if isinstance(source, CallTree) else read_graph(source)


@paused_gc()
def read_graph(graph: nx.DiGraph) -> CallTree:
    import networkx as nx

    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"expected a ctr.Tree (see ctr.load) or a networkx DiGraph, not {type(graph).__name__}")
    check_size(len(graph))
    for node, callers in graph.in_degree:
        if callers > 1:
            raise InputError(f"call {quoted(node)}: it has {callers} callers, and a call in a tree has one")

    def entry(node: object, caller: object) -> dict[str, Any]:
        return {**graph.nodes[node], "id": str(node), "parent": caller}

    calls = [entry(node, None) for node, callers in graph.in_degree if not callers]
    calls += [entry(callee, str(caller)) for caller, callee in graph.edges()]
    top = {name: value for name, value in graph.graph.items() if name != "name"}  # networkx's own attribute
    return read_document({**top, "calls": calls})


def write_graph(tree: CallTree) -> nx.DiGraph:
    import networkx as nx

    graph = nx.DiGraph(**top_fields(tree))
    for entry in call_entries(tree):
        label, caller = entry.pop("id"), entry.pop("parent", None)
        graph.add_node(label, **entry)
        if caller is not None:
            graph.add_edge(caller, label)
    return graph
