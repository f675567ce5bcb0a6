"""The joint posterior of arms' means that have been adjusted for a covariate (CUPED, or regression adjustment).

Each arm's mean is its regression line at the mean covariate of all units. That mean is itself estimated, and its error
moves every arm at once, each by its slope. With equal slopes this cancels from a difference, but not from a ratio.
"""

import math
from typing import NamedTuple

from bayesd.exact.conjugate.priors import NormalGamma
from bayesd.exact.univariate.closed_forms import ExactStudentT


def _student_t(mean: float, *errors: tuple[float, float]) -> ExactStudentT:
    """Add independent errors, each a scale and its degrees of freedom, by the Welch-Satterthwaite approximation."""
    total = math.hypot(*(scale for scale, _ in errors))
    return ExactStudentT(1 / sum((scale / total) ** 4 / freedom for scale, freedom in errors), mean, total)


class AdjustedMean(NamedTuple):
    """An arm's mean is `conditional`, plus `shared` times a standard Student-t error that all arms have in common."""

    conditional: ExactStudentT  # given the covariate's mean
    shared: float
    shared_freedom: float

    def with_shared(self, shared: float) -> ExactStudentT:
        """Give the distribution with this much of the shared error."""
        conditional = self.conditional
        return _student_t(conditional.mu, (conditional.sigma, conditional.nu), (shared, self.shared_freedom))

    @property
    def marginal(self) -> ExactStudentT:
        return self.with_shared(self.shared)

    def widened(self, posterior: NormalGamma) -> NormalGamma:
        """Give the arm's posterior with the shared error included in that of its mean."""
        weight = posterior.weight * (self.conditional.sigma / self.marginal.sigma) ** 2
        return posterior.model_copy(update={"weight": weight})


def for_differences(means: list[AdjustedMean]) -> list[ExactStudentT]:
    """Give independent distributions whose differences have the right variance for two arms, and no less for more."""
    centre = math.fsum(mean.shared for mean in means) / len(means)
    return [mean.with_shared(math.sqrt(2) * (mean.shared - centre)) for mean in means]


def for_ratio(arm: AdjustedMean, control: AdjustedMean) -> tuple[ExactStudentT, float]:
    """Write the arm as `slope` * control + `rest`, with `rest` uncorrelated with the control; give `rest` and `slope`.

    Then arm / control is rest / control + slope, a ratio of independent variables.
    """
    of_arm, of_control, scale = arm.conditional, control.conditional, control.marginal.sigma
    slope = arm.shared / scale * (control.shared / scale)
    rest = _student_t(
        of_arm.mu - slope * of_control.mu,
        (of_arm.sigma, of_arm.nu),
        (slope * of_control.sigma, of_control.nu),
        (arm.shared - slope * control.shared, arm.shared_freedom),
    )
    return rest, slope
