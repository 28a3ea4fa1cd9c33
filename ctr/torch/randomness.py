"""The state of the global random generators: Python's, NumPy's and PyTorch's."""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch


class _Source(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None]


def _torch_source(get: Callable[[], torch.Tensor], set_: Callable[[torch.Tensor], None]) -> _Source:
    # As bytes, states can be compared with ==, like the others.
    return _Source(
        lambda: get().numpy().tobytes(), lambda state: set_(torch.from_numpy(np.frombuffer(state, "B").copy()))
    )


_HOST_SOURCES = (
    _Source(random.getstate, random.setstate),
    _Source(lambda: pickle.dumps(np.random.get_state(legacy=False)), lambda s: np.random.set_state(pickle.loads(s))),
    _torch_source(torch.get_rng_state, torch.set_rng_state),
)


class RandomState:
    """Taken before a call. `devices` are those of its arguments."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        sources = list(_HOST_SOURCES)
        if torch.cuda.is_initialized():
            for index in {torch.cuda.current_device(), *(device.index for device in devices if device.type == "cuda")}:
                get, set_ = torch.cuda.get_rng_state, torch.cuda.set_rng_state
                sources.append(_torch_source(partial(get, device=index), partial(set_, device=index)))
        self._states = [(source, source.get()) for source in sources]

    def forget_unused(self) -> None:
        """Keep only the generators that the call has drawn from. Most calls draw from none."""
        self._states = [(source, state) for source, state in self._states if source.get() != state]

    @contextmanager
    def rewound(self) -> Iterator[None]:
        present = [(source, source.get()) for source, _ in self._states]
        try:
            for source, state in self._states:
                source.set(state)
            yield
        finally:
            for source, state in present:
                source.set(state)
