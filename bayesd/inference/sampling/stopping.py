"""The stopping rule: how many draws to make before the run is next judged, and when more would be of no use."""

import math

from bayesd.compiler.model.model import Model
from bayesd.core.limits import LIMITS
from bayesd.core.long_run import StopReason
from bayesd.execution.checkpoint import savable
from bayesd.execution.context import RunContext
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.verdict import MAX_R_HAT, Verdict
from bayesd.posterior.posterior import values_per_draw

FIRST_DRAWS = 500
_STATISTICS_PER_DRAW = 7
_POOR_ESS = 100  # below this, the draws are of no use unless the run can go on to its target


def most_draws(model: Model, chains: int) -> int:
    return LIMITS.max_stored_values // (chains * (values_per_draw(model) + _STATISTICS_PER_DRAW))


@savable
class StoppingRule:
    """Covers the draws since the last warm-up. All counts of draws are for each chain."""

    def __init__(self, request: McmcRequest, model: Model, earlier_draws: int) -> None:
        self.request = request
        self.most_draws = most_draws(model, request.chains)
        planned = earlier_draws + max(FIRST_DRAWS, math.ceil(request.target_ess / request.chains))
        self.wanted = request.draws or min(planned, self.most_draws)  # the draws at which the run is next judged
        self.least_ess = request.target_ess
        self.history: list[tuple[int, float]] = []  # the draws and the ESS at each judgement so far

    @property
    def expected_draws(self) -> int:
        """Predict the draws that the run will need, from the ESS so far."""
        if self.request.draws or not self.history:
            return self.request.draws or 2 * FIRST_DRAWS
        draws, ess = self.history[-1]
        return max(int(draws * self.least_ess / max(ess, 1)), self.wanted)

    def stop_or_extend(self, verdict: Verdict, context: RunContext) -> StopReason | None:
        """Give the reason to stop; or raise `wanted`, and give None."""
        self.history.append((self.wanted, verdict.ess))
        self.least_ess = verdict.least_ess
        if reason := self._reason_to_stop(verdict, context):
            return reason
        growth = min(max(1.2 * self.least_ess / max(verdict.ess, 1), 1.5), 4)
        self.wanted = min(2 * math.ceil(self.wanted * growth / 2), self.most_draws)
        return None

    def _reason_to_stop(self, verdict: Verdict, context: RunContext) -> StopReason | None:
        is_full = self.wanted == self.most_draws
        if self.request.draws:
            return StopReason.DRAWS
        if verdict.converged and (verdict.r_hat <= MAX_R_HAT or is_full):
            return StopReason.CONVERGED
        if not verdict.converged and self._is_hopeless(verdict, context):
            return StopReason.NO_PROGRESS
        if is_full:
            return StopReason.DRAWS
        if context.seconds_left < 1.5 * context.reserved_seconds():  # more draws could not even be judged
            return StopReason.CONVERGED if verdict.converged else StopReason.MAX_SECONDS
        return None

    def _is_hopeless(self, verdict: Verdict, context: RunContext) -> bool:
        """Say whether more draws cannot fix the faults, or the ESS grows too slowly ever to reach its target."""
        draws, ess = self.history[-1]
        if not verdict.needs_only_draws:
            return True
        # A fair ESS may dip, when a chain makes its first visit to a tail.
        is_poor = max(earlier_ess for _, earlier_ess in self.history) < _POOR_ESS
        growth = 16 if is_poor else 100
        if any(draws >= growth * earlier and ess < 2 * earlier_ess + 1 for earlier, earlier_ess in self.history):
            return True
        room = min(self.most_draws / draws, context.max_seconds / (context.timings.sampling + 1e-9))
        return len(self.history) > 1 and is_poor and self.request.target_ess > 5 * room * ess
