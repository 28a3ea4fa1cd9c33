import random

import networkx as nx
import pytest

import ctr
from generators import (
    Constructor,
    GeneratorError,
    branch,
    called,
    contracted,
    generate,
    loop,
    right_branch,
    tape,
)


def nested(graph, call=None):
    """A call as (tape, callees)."""
    call = call or next(iter(graph))
    return graph.nodes[call]["tape"], [nested(graph, callee) for callee in graph[call]]


def leaf(size):
    return Constructor(tape=size)


def test_branch_application_gives_binary_trees():
    graph = generate(branch(leaf(1), branch(leaf(2), leaf(3))))
    assert nested(graph) == ([0, 0, 0], [([1], []), ([0, 0, 0], [([2], []), ([3], [])])])


def test_two_right_branches_are_one_branch():
    first, second = leaf(1), branch(leaf(2), leaf(3))
    chained = generate(right_branch(first, right_branch(second, Constructor())))
    assert nx.utils.graphs_equal(chained, generate(branch(first, second)))


def test_contraction_adds_attributes():
    melted = Constructor("gone", tape=1, cost=2, checkpoint=3, result=4)
    host = Constructor("host", tape=10, cost=20, checkpoint=30, result=40, left=melted, right=melted)
    graph = generate(Constructor(middle=host))
    assert dict(graph.nodes["host1"]) == {"name": "host", "tape": [12], "cost": 24, "checkpoint": 36, "result": 48}
    assert len(graph) == 2


def test_a_contracted_tape_lands_between_the_calls_and_ahead_of_its_own():
    inner = Constructor(tape=20, middle=leaf(2), right=tape(300))
    root = Constructor(tape=4000, left=called(leaf(1)), middle=contracted(inner), right=[tape(5), called(leaf(3))])
    assert nested(generate(root)) == ([4000, 20, 305, 0], [([1], []), ([2], []), ([3], [])])


def test_decimals_add_exactly():
    assert nested(generate(Constructor(tape=0.1, right=tape(0.2)))) == ([0.3], [])


def test_a_result_that_is_never_given_cannot_be_stored():
    assert "result" not in generate(Constructor(middle=leaf(1))).nodes["s2"]


def test_every_copy_has_the_side_edges_and_only_the_last_the_middle():
    root = Constructor(tape=1, left=called(leaf(7)), middle=leaf(8), right=tape(2), repeat=2)
    assert nested(generate(root)) == ([1, 0, 2], [([7], []), ([1, 0, 2], [([7], []), ([8], [])])])


def test_the_middle_edge_and_the_edges_between_copies_are_marked_apart():
    recursion = Constructor(tape=1, middle=contracted(leaf(8)), repeat=2)
    assert nested(generate(recursion)) == ([1, 0], [([9], [])])
    flat = Constructor(tape=1, middle=leaf(8), repeat=3, contract_repeats=True)
    assert nested(generate(flat)) == ([3, 0], [([8], [])])


def test_a_loop_repeats_its_body_in_the_caller():
    root = Constructor(middle=loop(leaf(1), tape(lambda index: index + 5), times=3))
    assert nested(generate(root)) == ([0, 5, 6, 7], [([1], [])] * 3)


def test_a_repeat_count_of_zero_leaves_out_the_call_and_all_under_it():
    skipped = Constructor(tape=100, middle=leaf(200), repeat=0)
    assert nested(generate(Constructor(middle=[tape(1), skipped, tape(2)]))) == ([3], [])
    with pytest.raises(GeneratorError, match="no call"):
        generate(skipped)


def test_a_shared_constructor_is_copied_for_every_edge():
    shared = Constructor(tape=1, middle=leaf(2))
    assert nested(generate(branch(shared, shared))) == ([0, 0, 0], [([1, 0], [([2], [])])] * 2)


def test_a_cycle_is_named():
    a, b = Constructor("a"), Constructor("b")
    a.middle, b.right = b, contracted(Constructor(middle=a))
    with pytest.raises(GeneratorError, match=r"cycle: a -> b -> \(unnamed\) -> a"):
        generate(Constructor("main", middle=a))


def test_an_edge_to_something_else_is_refused():
    with pytest.raises(GeneratorError, match=r"'main'.*must lead to a constructor, got 5"):
        generate(Constructor("main", right=5))


def test_ids_are_unique_whatever_the_names():
    names = ["f"] * 11 + ["f1", "f1_", "s", None]
    assert len(generate(Constructor(middle=[Constructor(name) for name in names]))) == len(names) + 1


def test_depth_is_no_limit():
    root = leaf(1)
    for _ in range(5000):
        root = Constructor(middle=root)
    assert len(generate(root)) == 5001


@pytest.mark.parametrize("seed", range(100))
def test_right_branches_of_leaves_build_every_ordered_tree_with_any_tapes(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 40)
    callees = [[] for _ in range(size)]
    for call in range(1, size):
        callees[rng.randrange(call)].append(call)
    tapes = [[rng.randint(0, 99) for _ in range(len(below) + 1)] for below in callees]

    def wanted(call):
        return tapes[call], [wanted(callee) for callee in callees[call]]

    def built(call):
        rest = leaf(tapes[call][-1])
        for callee, ahead in reversed(list(zip(callees[call], tapes[call], strict=False))):
            rest = right_branch(built(callee), rest)
            rest.tape = ahead
        return rest

    assert nested(generate(built(0))) == wanted(0)


def test_the_solver_takes_the_graph_as_it_is():
    h, i = (Constructor(name, tape=size, cost=size, checkpoint=5) for name, size in (("h", 200), ("i", 50)))
    g = Constructor("g", tape=10, cost=30, checkpoint=5, middle=[h, tape(10), i, tape(10)])
    solution = ctr.solve(generate(Constructor("f", tape=15, cost=20, middle=g, right=tape(5))), 250)
    assert (solution.peak, solution.cost, list(solution.joint)) == (225, 500, ["h1"])
