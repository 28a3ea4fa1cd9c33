"""Compare a call's second run with its first where there are no values to compare, as on fake tensors.

Numbers and strings in Python can change a result only through the operators that run, and through their arguments.
"""

from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.runtime.objects import PLAIN_VALUES
from ctr.torch.runtime.operators import traits_of
from ctr.torch.runtime.replay.values import is_weight


class Transcript(compat.Mode):
    """The operators of one run of a call, with all that is known of their arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[object] = []
        self._numbers: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        """The storages, in the order in which the run has met them."""
        self._count = count()

    def begins(self, other: "Transcript") -> bool:
        """A second run stops at its last saved tensor."""
        return self.lines == other.lines[: len(self.lines)]

    @compat.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if traits_of(func) is not None:
            self.lines.append((func, self._described([args, [*(kwargs or {}).items()], result])))
        return result

    def _described(self, item: Any) -> object:
        if isinstance(item, list | tuple):
            return [self._described(member) for member in item]
        if not isinstance(item, Tensor):
            return repr(item) if isinstance(item, PLAIN_VALUES) else type(item)
        if not compat.is_plain(item):
            return item.shape
        if not compat.is_fake(item):
            return item.tolist()
        storage = item.untyped_storage()
        source = id(storage) if is_weight(item) else self._numbers.setdefault(storage, next(self._count))
        return source, item.dtype, item.shape, item.stride(), item.storage_offset()
