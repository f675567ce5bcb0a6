"""A distribution of whole numbers, as a table of every value that matters."""

import math
from functools import cached_property

import numpy as np

from bayesd.compiler.distributions import Distribution
from bayesd.core.errors import InputError
from bayesd.exact.univariate.evaluation import bounds_of, log_density_of, to_scipy
from bayesd.exact.univariate.scalar import Expectation, Integrand, Scalar

MAX_COUNTS = 2_000_000
_NEGLIGIBLE_LOGS = (-745, -50)  # as far as doubles go, or else as far as any sum needs
_TIE = 1e-12
_STEPS = np.unique(np.round(np.geomspace(1, 2.0**53, 500)))


def _centres(distribution: Distribution) -> list[float]:
    inner = [centre for part in distribution.parts for centre in _centres(part)]
    return np.clip(inner or [np.round(to_scipy(distribution).mean())], *bounds_of(distribution)).tolist()


class CountTable(Scalar):
    is_discrete = True

    def __init__(self, distribution: Distribution, pointer: str) -> None:
        self._bounds = bounds_of(distribution)
        log_mass, centres = log_density_of(distribution), _centres(distribution)
        ladders = [np.clip(min(centres) - _STEPS, *self._bounds), np.clip(max(centres) + _STEPS, *self._bounds)]
        log_values = [log_mass(ladder) for ladder in ladders]
        for negligible in _NEGLIGIBLE_LOGS:
            first, last = (
                ladder[min(np.flatnonzero(log_value > negligible).max(initial=-1) + 1, len(ladder) - 1)]
                for ladder, log_value in zip(ladders, log_values, strict=True)
            )
            if last - first < MAX_COUNTS / 10:
                break
        self.values = np.arange(first, last + 1) if last - first < MAX_COUNTS and last < 2**53 else np.empty(0)
        masses = np.exp(log_mass(self.values))
        if not abs(masses.sum() - 1) < 1e-3:
            raise InputError(
                f"This `{distribution.name}` spreads over more than {MAX_COUNTS:,} whole numbers, or over ones too "
                "large to add up. Use a `normal`, `gamma` or `beta` of the same mean and spread.",
                pointer=pointer,
            )
        self.masses = masses / masses.sum()

    @cached_property
    def _up_to(self) -> np.ndarray:
        sums = np.append(0, self.masses.cumsum())
        return sums / sums[-1]

    def cdfs(self, x: np.ndarray) -> np.ndarray:
        return self._up_to[np.searchsorted(self.values, x, side="right")]

    def quantiles(self, tails: np.ndarray, *, from_above: bool = False) -> np.ndarray:
        if from_above:
            at = len(self.values) - 1 - np.searchsorted(self.masses[::-1].cumsum(), tails * (1 + _TIE), side="right")
        else:
            at = np.searchsorted(self._up_to[1:], tails * (1 - _TIE))
        inside = self.values[at.clip(0, len(self.values) - 1)]
        return np.select([tails == 0, tails == 1], self._bounds[:: -1 if from_above else 1], inside)

    def expect(self, integrand: Integrand) -> Expectation:
        is_possible = self.masses > 0
        values = self.values[is_possible]
        terms = integrand.function(values) * self.masses[is_possible]
        is_lost = ~np.isfinite(terms)
        if self.masses[is_possible][is_lost].sum() > 1e-30:
            return Expectation(math.nan)
        terms = terms[~is_lost]
        # Terms that have not died away at the table's end belong to a sum that grows without limit.
        is_cut_off = self.values[-1] < self._bounds[1] and self.masses[is_possible][~is_lost][-1] < 1e-15
        grows = is_cut_off and len(terms) > 1 and abs(terms[-1]) > 1e-9 * np.abs(terms).sum() and terms[-2] != 0
        return Expectation(math.nan if grows else float(terms.sum()))

    @cached_property
    def mode(self) -> float:
        """The lowest, if several are as likely."""
        return float(self.values[np.argmax(self.masses >= self.masses.max() * (1 - _TIE))])

    def hdi(self, level: float) -> list[tuple[float, float]]:
        """The fewest values that hold at least `level`, and any that are as likely as the last of them."""
        falling = np.sort(self.masses)[::-1]
        least = falling[min(int(np.searchsorted(falling.cumsum(), level * (1 - _TIE))), len(falling) - 1)]
        edges = np.flatnonzero(np.diff(self.masses >= least * (1 - _TIE), prepend=False, append=False))
        return list(zip(self.values[edges[::2]].tolist(), self.values[edges[1::2] - 1].tolist(), strict=True))
