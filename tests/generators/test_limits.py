import random

import pytest

from generators import Constructor, GeneratorError, branch, called, contracted, generate, loop, tape


def never(depth):
    raise AssertionError("the refusal came only after unfolding had begun")


def test_shared_constructors_that_double_are_refused_before_unfolding():
    level = Constructor()
    for _ in range(200):
        level = branch(level, level)
    with pytest.raises(GeneratorError, match="more than 2,000,000 calls"):
        generate(Constructor(cost=never, middle=level))


def test_a_huge_drawn_count_is_refused_before_its_first_copy():
    with pytest.raises(GeneratorError, match="more than 2,000,000 calls"):
        generate(Constructor(middle=Constructor(cost=never, repeat=lambda rng: 10**12)))


def test_small_drawn_counts_are_stopped_at_the_limit():
    level = Constructor()
    for _ in range(200):
        level = Constructor(middle=loop(level, times=lambda rng: 2))
    with pytest.raises(GeneratorError, match="more than 1,000 calls"):
        generate(level, max_calls=1000)


def test_an_endless_loop_without_calls_is_refused():
    with pytest.raises(GeneratorError, match="vertices before contraction"):
        generate(Constructor(middle=loop(tape(never), times=10**12)))


def test_what_is_repeated_zero_times_does_not_count():
    assert len(generate(Constructor(middle=Constructor(middle=Constructor(repeat=10**12), repeat=0)))) == 1


@pytest.mark.parametrize("seed", range(50))
def test_the_limit_is_exact(seed):
    rng = random.Random(seed)
    made = [Constructor()]
    for _ in range(4):
        left, middle, right = (rng.choice([called, contracted])(rng.choice(made)) for _ in range(3))
        repeat = rng.choice([None, 0, 1, 2, 3])
        made.append(Constructor(left=left, middle=middle, right=right, repeat=repeat, contract_repeats=seed % 2))
    root = Constructor(middle=[made[-1], *[Constructor()] * 100])
    calls = len(generate(root))
    assert len(generate(root, max_calls=calls)) == calls
    root.cost = never
    with pytest.raises(GeneratorError, match="calls"):
        generate(root, max_calls=calls - 1)
