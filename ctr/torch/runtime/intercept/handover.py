"""Follow the log's plan with PyTorch's `checkpoint`, where the model has since been sharded or compiled in blocks.

The plan was confirmed with Python that runs once. So a second run begins from the attributes, buffers and random state
of the first, leaves none of its own behind, and must return the same.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import set_checkpoint_early_stop

from ctr.torch import compat
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.intercept.wrappers import ForwardWrapper
from ctr.torch.runtime.kv_cache import forgetting
from ctr.torch.runtime.native import Checkpointed
from ctr.torch.runtime.objects import containers_in, tensors_in
from ctr.torch.runtime.randomness import GLOBAL_SOURCES, RandomState
from ctr.torch.runtime.replay import checksums
from ctr.torch.runtime.replay.frames import DIFFERENT, ReplayError
from ctr.torch.runtime.schedule import ModuleScheme, path_of

_ADVICE = " For a budget that holds, plan the {} model with native=True."
_SHARDED = (
    "This model is sharded by FSDP. Its plan's calls are recomputed, but the budget is that of the whole model in one "
    "process, so no shard is held to it." + _ADVICE.format("sharded")
)
_COMPILED = "This model has compiled blocks, and {}, so it may be over its budget." + _ADVICE.format("compiled")
_SMALL_BUFFER = 2**16
"""One that is no larger is kept even if its version shows no write, as that of batch norm's statistics does not."""
_ON_CPU, _ON_DEVICE = 1e-5, 2**-7
"""The relative difference that another order of summing may cause, on a device also in bfloat16."""
_PYTORCHS_OWN = frozenset(vars(nn.Module())) - {"_buffers"}


def _is_in(path: str, outer: str) -> bool:
    return path.startswith(f"{outer}.")


class Handover:
    """For one outermost call. `order` has the modules as the planned step first called them."""

    def __init__(
        self, scheme: ModuleScheme, order: list[str], sharded: set[str], compiled: set[str], is_larger: bool
    ) -> None:
        places, units = {path: place for place, path in enumerate(order)}, sharded | compiled
        spans = [sorted(places[path_of(call)] for call in ends) for ends in scheme.stretches]
        joint = {*map(path_of, scheme.joint), *(path for first, last in spans for path in order[first : last + 1])}
        joint |= {unit for unit in units if is_larger or any(_is_in(unit, path) for path in joint)}
        joint |= {block for block in compiled if any(_is_in(path, block) for path in joint)}
        self._joint = {path for path in joint if not any(_is_in(unit, path) for unit in units)}
        self.depth, self._is_in_checkpoint, self._forgets = 0, False, False
        self.warning = _SHARDED if sharded else None
        if not sharded and is_larger:
            self.warning = _COMPILED.format("this step is larger than planned")
        elif not sharded and any(not any(_is_in(order[first], block) for block in compiled) for first, _ in spans):
            self.warning = _COMPILED.format("recomputes the calls of its plan's stretches one by one")

    def warn(self) -> bool:
        if self.warning is not None:
            warnings.warn(self.warning, BudgetWarning, stacklevel=1)
        return self.warning is not None

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any], forgets: bool) -> Any:
        before = self.depth, self._is_in_checkpoint, self._forgets
        is_joint = wrapper.path in self._joint and not self._is_in_checkpoint
        self.depth, self._is_in_checkpoint, self._forgets = self.depth + 1, is_joint or before[1], forgets or before[2]
        context = forgetting if self._forgets else nullcontext
        try:
            if not is_joint:
                with context():
                    return wrapper.original(*args, **kwargs)
            with set_checkpoint_early_stop(False):
                return Checkpointed(_Rewinding(wrapper, context)).forward(*args, **kwargs)
        finally:
            self.depth, self._is_in_checkpoint, self._forgets = before


Contents = list[tuple[Any, Any]]
"""Lists and dicts, each with a copy."""


class _Rewinding:
    """One call of a module, for all its runs."""

    def __init__(self, wrapper: ForwardWrapper, context: Callable[[], AbstractContextManager[object]]) -> None:
        self._wrapper, self._context = wrapper, context
        self._checksums: list[Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._context(), self._first_run(args, kwargs) if self._checksums is None else self._rewound():
            result = self._wrapper.original(*args, **kwargs)
        dense = [t for t in tensors_in(result) if compat.is_plain(t) and t.nbytes == t.untyped_storage().nbytes()]
        if self._checksums is None:
            self._checksums = [checksums.checksum(t.untyped_storage(), t.dtype, is_exact=False) for t in dense]
        else:
            for first, tensor in zip(self._checksums, dense, strict=False):
                tolerance = _ON_CPU if tensor.is_cpu else _ON_DEVICE
                checksums.verify(first, tensor.untyped_storage(), tensor.dtype, tolerance, self._fail)
        return result

    def _fail(self) -> None:
        raise ReplayError(self._wrapper.path, DIFFERENT)

    @contextmanager
    def _first_run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
        modules = list(self._wrapper.module.modules())
        own = [value for module in modules for name, value in vars(module).items() if name not in _PYTORCHS_OWN]
        containers = [*map(vars, modules), *containers_in([own, args, list(kwargs.values())])]
        self._contents, self._random = _copies(containers), RandomState(GLOBAL_SOURCES[:2])
        buffers = {b: (compat.version_of(b), b.detach().clone()) for b in self._wrapper.module.buffers()}
        yield
        self._buffers = {
            id(buffer): copy
            for buffer, (version, copy) in buffers.items()
            if copy.nbytes <= _SMALL_BUFFER or compat.version_of(buffer) != version
        }

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        def first_version(item: object) -> object:
            return self._buffers[id(item)].clone() if isinstance(item, Tensor) and id(item) in self._buffers else item

        present = _copies([container for container, _ in self._contents])
        try:
            _refill(self._contents, first_version)
            with self._random.rewound():
                yield
        finally:
            _refill(present, lambda item: item)


def _copies(containers: list[Any]) -> Contents:
    return [(container, container.copy()) for container in containers]


def _refill(contents: Contents, convert: Callable[[object], object]) -> None:
    for container, copy in contents:
        if isinstance(container, list):
            container[:] = map(convert, copy)
        else:
            container.clear()
            container.update(zip(copy, map(convert, copy.values()), strict=True))
