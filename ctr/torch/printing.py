"""Tell a plan's calls briefly, and a native plan as the lines of plain PyTorch that apply it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from textwrap import indent

MOST_LINES = 12
_LONG_PREFIX = 24
_CHECKPOINTED = """\
from torch.utils.checkpoint import checkpoint

class Checkpointed:
    def __init__(self, inner, **options):
        self.inner, self.options = inner, options

    def forward(self, /, *args, **kwargs):
        count, names = len(args), list(kwargs)  # By position, they tell whose random state to keep.
        run = lambda *values: self.inner(*values[:count], **dict(zip(names, values[count:])))
        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False, **self.options)
"""
_FOR_COMPILING = """\
torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True
torch._dynamo.config.recompile_limit = 64"""
_UNLESS_WRAPPED = '    if not isinstance(getattr(module.forward, "__self__", None), Checkpointed):'
_AFTER_EACH_TRAIN = """\
def add_checkpoints(model):
{}
    return model

def set_training_mode(model, mode=True):  # Transformers may replace a forward whenever the mode changes.
    type(model).train(model, mode)
    return add_checkpoints(model)

model.train = partial(set_training_mode, add_checkpoints(model))"""
_SELECTIVE = "partial(torch.utils.checkpoint.create_selective_checkpoint_contexts, kept)"


def _by_first_number(calls: Iterable[str]) -> dict[tuple[str, str], list[int]]:
    """The text before and after each call's first number, and the numbers that go with that."""
    numbers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for call in calls:
        match = re.fullmatch(r"(.*?[.#])(0|[1-9][0-9]{0,8})((?:[.#].*)?)", call)
        numbers[(match[1], match[3]) if match else (call, "")] += [int(match[2])] if match else []
    return numbers


def _runs(numbers: Iterable[int]) -> list[list[int]]:
    return [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]


def abridged(calls: Iterable[str]) -> list[str]:
    """Calls that differ only in their first number on one line, as in `model.layers.{0-3,5}.mlp`."""
    lines = []
    for (before, after), found in _by_first_number(calls).items():
        runs = _runs(found)
        text = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        if len(runs) > MOST_LINES:
            text = f"{len(found)} of {runs[0][0]}-{runs[-1][-1]}"
        lines.append(before + (f"{{{text}}}" if len(found) > 1 else text) + after)
    return lines


def long_prefix(calls: Sequence[str]) -> str:
    """The wrappers that all the blocks among these calls lie in, such as LoRA's, if their names are long."""
    owners = [match[1] for call in calls if (match := re.match(r"(.*?)\.[^.]+\.\d+(?:[.#]|$)", call))]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*(owner.split(".") for owner in owners), strict=False))
    prefix = "".join(f"{names[0]}." for names in shared)
    return prefix if len(prefix) >= _LONG_PREFIX else ""


def merged(lines: Iterable[str]) -> list[str]:
    """Neighbouring modules of the same blocks on one line, as in `layers.{0-3}.mlp.{up,down}.dropout`."""
    rows = [re.split(r"\.(?![^{]*})", line) for line in lines]
    for place in reversed(range(max(map(len, rows), default=0))):
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for row in rows:
            is_name = place < len(row) and row[place].isidentifier()
            groups[(*row[:place], "", *row[place + 1 :]) if is_name else tuple(row)] += row[place : place + 1] * is_name
        rows = [[*key[:place], _one_of(names), *key[place + 1 :]] if names else [*key] for key, names in groups.items()]
    return [".".join(row) for row in rows]


def _one_of(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{{{','.join(names)}}}"


def plain_pytorch(
    joint: Sequence[str],
    kept: Mapping[str, Sequence[str]],
    without_cache: Sequence[str],
    is_compiled: bool,
    rewraps: bool,
) -> str:
    """`kept` has the operators whose results stay in each selective module. It `rewraps` after each call of `train`."""
    caches = [f"{_expression(path)}.config.use_cache = False" for path in without_cache]
    if not joint:
        return "\n".join(["# Nothing is recomputed.", *caches])
    loops = []
    for operators in dict.fromkeys(kept.get(path, ()) for path in joint):
        paths, options = [path for path in joint if kept.get(path, ()) == operators], ""
        if operators:
            loops.append(f"kept = [getattr(torch.ops.aten, name).default for name in {list(operators)}]")
            options = f", context_fn={_SELECTIVE}"
        loops += ["for name in [", *(f"    {names}," for names in _names(paths)), "]:"]
        loops += ["    module = model.get_submodule(name)", *[_UNLESS_WRAPPED] * rewraps]
        loops.append("    " * (1 + rewraps) + f"module.forward = Checkpointed(module.forward{options}).forward")
    lines = ["from functools import partial"] * (bool(kept) or rewraps) + ["import torch"] * is_compiled
    settings = [_FOR_COMPILING] * is_compiled + caches
    lines += [_CHECKPOINTED, *settings, *[""] * bool(settings)]
    wrapping = "\n".join(loops)
    return "\n".join([*lines, _AFTER_EACH_TRAIN.format(indent(wrapping, "    ")) if rewraps else wrapping])


def _within_model(path: str) -> str:
    return path.partition(".")[2]


def _expression(path: str) -> str:
    return f"model.get_submodule({name!r})" if (name := _within_model(path)) else "model"


def _names(paths: Sequence[str]) -> Iterator[str]:
    for (before, after), found in _by_first_number(paths).items():
        before = _within_model(before)
        if len(found) < 2:
            yield repr(before + "".join(map(str, found)) + after)
            continue
        parts = [f"*range({run[0]}, {run[-1] + 1})" if len(run) > 3 else str(run)[1:-1] for run in _runs(found)]
        is_range = len(parts) == 1 and parts[0].startswith("*")
        pattern = "{i}".join(part.replace("{", "{{").replace("}", "}}") for part in (before, after))
        yield f"*(f{pattern!r} for i in {parts[0][1:] if is_range else '[' + ', '.join(parts) + ']'})"
