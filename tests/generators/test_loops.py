import pytest

import ctr
from generators import FAMILIES, Constructor, GeneratorError, contracted, draw, generate, loop, repeated, tape

FLUX = Constructor("flux", tape=40, cost=8, checkpoint=4)
STEP = Constructor("step", tape=2, cost=1, checkpoint=4, state=6, middle=[FLUX, tape(6)])


def numbers(tree):
    return tree.parent, tree.tape, tree.segment_cost, tree.checkpoint, tree.state, tree.names[1:]


def test_a_repeated_call_is_its_loop_once_it_is_written_out():
    compact, written = (generate(Constructor(middle=[FLUX, edge(STEP, times=5), tape(1)])) for edge in (repeated, loop))
    assert (len(compact), compact.nodes["step1"]["repeat"], compact.nodes["step1"]["state"]) == (4, 5, 6)
    assert numbers(ctr.unroll(compact)[0]) == numbers(ctr.Tree.from_networkx(written))


def test_a_repeated_call_counts_once_against_the_limit_and_its_count_may_be_drawn():
    assert len(generate(Constructor(middle=repeated(STEP, 10**9)), max_calls=3)) == 3
    graph = generate(Constructor(middle=loop(repeated(STEP, draw("integers", 0, 4)), times=40)))
    assert {graph.nodes[call].get("repeat") for call in graph["s1"]} == {None, 2, 3}
    assert len(graph["s1"]) < 40


@pytest.mark.parametrize(("times", "message"), [(2.5, "whole number"), (-1, "non-negative"), (10**9 + 1, "at most")])
def test_a_bad_count_is_refused(times, message):
    with pytest.raises(GeneratorError, match=message):
        generate(Constructor(middle=repeated(STEP, times)))


@pytest.mark.parametrize(("callee", "cost"), [(STEP, [1, 5, 0]), (FLUX, 6)])
def test_a_cost_between_calls_keeps_its_place_where_a_stretch_can_cover_it(callee, cost):
    graph = generate(Constructor(cost=1, middle=[callee, contracted(Constructor(cost=5)), callee]))
    assert graph.nodes["s1"]["cost"] == cost


def test_time_steps_give_a_state_and_equal_ones_are_one_call():
    drawn = FAMILIES["timestepping"](steps=4)
    assert [call for call, state in drawn.nodes(data="state") if state] == ["step1", "step2", "step3", "step4"]
    equal = ctr.Tree.from_networkx(FAMILIES["timestepping"](steps=10**9, equal=True))
    assert (len(equal), equal.unrolled_calls) == (16, 1 + 43 * 10**9)
    with pytest.raises(GeneratorError, match="equal=true"):
        FAMILIES["timestepping"](steps=10**6)
