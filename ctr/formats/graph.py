"""Call trees as networkx graphs."""

from __future__ import annotations

from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, quoted
from ctr.formats.columns import CALL_FIELDS
from ctr.formats.document import TOP_FIELDS, call_entries, check_size, own_fields, read_document, top_fields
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

    names = set(chain.from_iterable(graph.nodes.values()))
    own = own_fields({name: map(dict.get, graph.nodes.values(), repeat(name)) for name in names}, CALL_FIELDS)

    def entry(node: object, caller: object) -> dict[str, Any]:
        fields = (
            {name: value for name, value in graph.nodes[node].items() if name not in own} if own else graph.nodes[node]
        )
        return {**fields, "id": str(node), "parent": caller}

    calls = [entry(node, None) for node, callers in graph.in_degree if not callers]
    calls += [entry(callee, str(caller)) for caller, callee in graph.edges()]
    unused = own_fields({name: [value] for name, value in graph.graph.items()}, TOP_FIELDS)
    top = {name: value for name, value in graph.graph.items() if name not in unused}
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
