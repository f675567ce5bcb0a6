"""What every sampler is asked for, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.samplers.generators import Data

CHAINS = 4
DRAWS = 1000


class NoProgram(Exception):
    """The model is not written for this sampler."""


@dataclass(frozen=True)
class Run:
    draws: dict[str, np.ndarray]  # each shaped (chain, draw, ...)
    compile_seconds: float
    sampling_seconds: float  # with warm-up
    new_model_seconds: float
    divergences: int
    details: dict[str, Any] = field(default_factory=dict)


# Takes a model's name and data, and gives the function that samples it from a seed.
Sampler = Callable[[str, Data], Callable[[int], Run]]
