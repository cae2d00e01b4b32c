"""What limits the memory of one GPU's allocator."""

from dataclasses import dataclass

UNLIMITED = 1 << 62
VARIABLE_KEY = "gpudash_variable"
"""Among a snapshot's `allocator_settings`, the name of the environment variable that its torch reads."""
CAN_EXPAND_KEY = "gpudash_can_expand"
"""In the same place, whether its GPUs support expandable segments."""


@dataclass(frozen=True, kw_only=True)
class GpuLimits:
    """What a replay needs to know of a GPU, and torch's snapshot does not say. `None` is unknown."""

    total_bytes: int | None = None
    room_bytes: int | None = None
    """What the allocator had reserved, and what the driver had free."""
    context_bytes: int | None = None
    """What the process used outside the allocator, which it would on another GPU too."""
    memory_fraction: float = 1.0

    @classmethod
    def from_driver(cls, reserved: int, *, total: object, free: object, own: object, fraction: float) -> "GpuLimits":
        """`own` is all that the process has on the GPU. A figure that is not a number is unknown."""
        return cls(
            total_bytes=total if isinstance(total, int) else None,
            room_bytes=reserved + free if isinstance(free, int) else None,
            context_bytes=own - reserved if isinstance(own, int) and own > reserved else None,
            memory_fraction=fraction,
        )

    @staticmethod
    def key_of(device: int) -> str:
        """Gives their key among a snapshot's `allocator_settings`, where every release of gpudash keeps them."""
        return f"gpudash_cuda:{device}"

    @property
    def available_bytes(self) -> int:
        """What the driver and the memory fraction together let the allocator reserve."""
        return min(self.room_bytes or UNLIMITED, self.allowed_bytes)

    @property
    def allowed_bytes(self) -> int:
        """What the memory fraction lets the allocator reserve."""
        return (
            int(self.memory_fraction * self.total_bytes) if self.total_bytes and self.memory_fraction < 1 else UNLIMITED
        )
