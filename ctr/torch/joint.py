"""Run one call joint: `torch.utils.checkpoint`, with the replay made to see and change nothing new."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.checkpoint import checkpoint

from ctr.torch.objects import PLAIN_VALUES, fingerprint
from ctr.torch.randomness import RandomState

LARGEST_COPIED_BUFFER = 16_384
"""Elements. Statistics and power iterations are smaller; masks and tables, which seldom change, are larger."""


def is_copied(buffer: Tensor) -> bool:
    return buffer.numel() <= LARGEST_COPIED_BUFFER and not buffer.requires_grad


class Surroundings:
    """The attributes and small buffers of a call's modules, as they stood when the call began."""

    def __init__(self, module: nn.Module) -> None:
        self.attributes = [(inner, vars(inner).copy()) for inner in module.modules()]
        self.buffers = [
            (inner, name, buffer)
            for inner, _ in self.attributes
            for name, buffer in inner._buffers.items()
            if buffer is not None
        ]
        self.copies = {id(buffer): buffer.clone() for _, _, buffer in self.buffers if is_copied(buffer)}
        self.versions = self._versions()

    def _versions(self) -> list[int]:
        return [b._version for _, _, b in self.buffers if id(b) not in self.copies and not b.is_inference()]

    def can_return(self) -> bool:
        return self.versions == self._versions()

    @contextmanager
    def revisited(self) -> Iterator[None]:
        """Go back to that moment, on copies, so that whatever happens there is forgotten afterwards."""
        present = [(inner, vars(inner)) for inner, _ in self.attributes]
        present_buffers = [(inner, name, inner._buffers[name]) for inner, name, _ in self.buffers]
        copies = {key: copy.clone() for key, copy in self.copies.items()}
        try:
            for inner, attributes in self.attributes:
                object.__setattr__(inner, "__dict__", attributes.copy())
            for inner, name, buffer in self.buffers:
                inner._buffers[name] = copies.get(id(buffer), buffer)
            yield
        finally:
            for inner, attributes in present:
                object.__setattr__(inner, "__dict__", attributes)
            for inner, name, buffer in present_buffers:
                inner._buffers[name] = buffer


class JointCall:
    """One call, first run as it was made and later replayed from its tensor arguments.

    `checkpoint` sees only those tensors, all positional, since it neither tracks tensors in keywords or containers
    nor passes on keywords that share a name with its own. `around(call, replaying)` encloses each run.
    """

    def __init__(
        self,
        call_id: str,
        module: nn.Module,
        forward: Callable[..., Any],
        around: Callable[["JointCall", bool], AbstractContextManager[None]],
    ) -> None:
        self.id = call_id
        self.forward = forward
        self.around = around
        self.surroundings = Surroundings(module)
        self.first_arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self.changed_an_argument = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.first_arguments = (args, kwargs)
        leaves, self.layout = tree_flatten(self.first_arguments)
        self.others = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
        self.objects = [leaf for leaf in self.others.values() if not isinstance(leaf, PLAIN_VALUES)]
        self.objects_before = fingerprint(self.objects)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        versions = [tensor._version for tensor in tensors]
        self.random_state = RandomState(tensor.device for tensor in tensors)
        result = checkpoint(self._forward, *tensors, use_reentrant=False, preserve_rng_state=False)
        self.random_state.forget_unused()
        self.changed_an_argument = versions != [tensor._version for tensor in tensors]
        return result

    def _forward(self, *tensors: Tensor) -> Any:
        if self.first_arguments is None:
            return self._replay(iter(tensors))
        (args, kwargs), self.first_arguments = self.first_arguments, None
        with self.around(self, False):
            return self.forward(*args, **kwargs)

    def _replay(self, tensors: Iterator[Tensor]) -> None:
        with self.around(self, True):
            # Planning keeps such calls split, so this guards against a step that has changed since.
            changed = self.changed_an_argument or fingerprint(self.objects) != self.objects_before
            if changed or not self.surroundings.can_return():
                what = "an argument (a key-value cache, perhaps)" if changed else "a large buffer"
                raise RuntimeError(
                    f"{self.id} cannot be recomputed: {what} has changed since the call began. "
                    "Plan again with this step, or remove the plan."
                )
            leaves = [self.others[i] if i in self.others else next(tensors) for i in range(self.layout.num_leaves)]
            args, kwargs = tree_unflatten(leaves, self.layout)
            with self.surroundings.revisited(), self.random_state.rewound():
                self.forward(*args, **kwargs)
