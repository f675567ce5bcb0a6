"""What a long computation needs from whoever runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

Engine = Literal["native", "numpy"]


class Phase(StrEnum):
    QUEUED = "queued"
    COMPILE = "compile"
    WARMUP = "warmup"
    SAMPLING = "sampling"
    SUMMARY = "summary"
    STORE = "store"
    DONE = "done"


@dataclass(frozen=True)
class Runtime:
    """`report(phase, fraction)` is called from the calling thread, several times a second while work goes on.

    `fraction` is that of the whole job. To stop the work, raise from `report`: the exception passes through.
    """

    engine: Engine = "native"
    threads: int = 1
    report: Callable[[Phase, float], None] = lambda phase, fraction: None
