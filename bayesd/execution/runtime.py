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
    """Where a computation's checkpoint is kept. This one keeps none."""

    def open(self) -> IO[bytes] | None:
        return None

    def is_due(self) -> bool:
        """Asked several times a second."""
        return False

    def save(self, write: Callable[[IO[bytes]], None]) -> None:
        """Keep what `write` puts in a file. To end the computation here, raise."""


@dataclass(frozen=True)
class Runtime:
    """`report(phase, fraction)` is called from the calling thread, several times a second while work goes on.

    `fraction` is that of the whole job. To stop the work, raise from `report`: the exception passes through.
    """

    engine: Engine = "native"
    threads: int = 1
    report: Callable[[Phase, float], None] = lambda phase, fraction: None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
