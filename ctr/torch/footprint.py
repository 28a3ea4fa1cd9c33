"""The memory that a step needs whatever is recomputed."""

from dataclasses import dataclass

from ctr._base.units import format_bytes


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    parameters: int
    buffers: int
    optimizer_state: int
    other: int
    """The batch, what the previous step left behind, and on CUDA everything else that is allocated."""
    gradients: int = 0
    temporaries: int = 0
    """What the step or the optimizer needs on top of all that, even if nothing at all is saved for backward."""
    buckets: int = 0
    """DDP's, if the model was planned inside it."""

    @property
    def resident(self) -> int:
        """In use before a step begins."""
        return self.parameters + self.buffers + self.optimizer_state + self.other + self.buckets

    @property
    def floor(self) -> int:
        return self.resident + self.gradients + self.temporaries

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {format_bytes(size)}" for name, size in vars(self).items() if size)
