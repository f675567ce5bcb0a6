"""What a long computation needs from whoever runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import IO, Literal

Engine = Literal["native", "numpy"]


class Phase(StrEnum):
    QUEUED = "queued"
    COMPILE = "compile"
    WARMUP = "warmup"
    SAMPLING = "sampling"
    SUMMARY = "summary"
    STORE = "store"
    DONE = "done"


class Checkpoints:
    """Where a computation's checkpoint is stored. This base class stores none."""

    def open(self) -> IO[bytes] | None:
        return None

    def is_due(self) -> bool:
        """Whether to save now. It is called several times a second."""
        return False

    def save(self, write: Callable[[IO[bytes]], None]) -> None:
        """Store what `write` writes to a file. An implementation may raise to end the computation here."""


@dataclass(frozen=True)
class Runtime:
    """`report(phase, fraction)` is called from the calling thread, several times a second while work goes on.

    `fraction` is that of the whole job. To stop the work, raise from `report`: the exception passes through.
    """

    engine: Engine = "native"
    threads: int = 1
    report: Callable[[Phase, float], None] = lambda phase, fraction: None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
