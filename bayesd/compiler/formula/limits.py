"""Censoring and truncation of an outcome: brms's `cens` and `trunc`, and `Surv` of R's survival package."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bayesd.compiler.formula.build import call, code
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.notation import Variable, refuse
from bayesd.compiler.language.syntax import Expression
from bayesd.core.draws import Label
from bayesd.core.errors import listed

_CODES = {"none": 0, "right": 1, "left": -1, "interval": 2}
_AS_SURV = "If 1 means censored and 2 an event, as in R's survival package, write `Surv(time, status)` in its place."


@dataclass
class Limits:
    """It collects the arguments of the language's `censored` and `truncated`."""

    frame: Frame
    outcome: Variable
    censored: dict[str, Expression] = field(default_factory=dict)
    truncated: dict[str, Expression] = field(default_factory=dict)
    is_lower_limit: np.ndarray | bool = False  # the rows whose true value may be larger than the one given
    status_levels: dict[str, list[Label]] = field(default_factory=dict)  # of `Surv`, the event last
    status_name: str | None = None
    event: Label | None = None  # the status that marks one

    def __post_init__(self) -> None:
        self.is_right_censored = np.zeros(len(self.frame.rows), bool)
        self.starts = self.ends = np.zeros(len(self.frame.rows))  # the lower bounds, and the upper ends of intervals

    def around(self, distribution: Expression) -> Expression:
        distribution = call("truncated", distribution, **self.truncated) if self.truncated else distribution
        return call("censored", distribution, **self.censored) if self.censored else distribution

    def censor(self, addition: Variable) -> None:
        written, upper = addition.arguments("c", "upper?")
        assert written
        frame, value, c = self.frame, self.frame.value(written, may_be_scalar=True), unwrapped(written).expression
        if value.is_text and not value.truths:
            factor = frame.factor(written)
            for label in (label for label in reversed(factor.labels) if label not in _CODES):
                message = f"`cens` takes {', '.join(_CODES)}, but `{written.label}` holds {label!r}."
                refuse(
                    f'{message} A comparison marks right-censored rows, as in `{written.text} == "{label}"`.',
                    written.column,
                )
            codes = np.array([_CODES[str(label)] for label in factor.labels])[factor.codes]
            tests = {str(label): factor.test_for(label) for label in factor.labels}
        else:
            codes = frame.numbers(written, may_be_scalar=True)
            what = "0, 1 (right), -1 (left) or 2 (interval) in `cens`"
            frame.require(written, np.isin(codes, list(_CODES.values())), what, "It may be a comparison.", codes)
            tests = {kind: code("c == number", c=c, number=number) for kind, number in _CODES.items()}
            tests = {"right": c} if np.isin(codes, (0, 1)).all() and not upper else tests
        self.censored = {side: tests[side] for side in ("left", "right") if side in tests}
        self.is_lower_limit, self.is_right_censored = codes > 0, codes == 1
        if not upper and (codes == 2).any():
            message = "In `cens`, 2 marks an interval, which needs its upper end: `cens(c, upper)`."
            refuse(f"{message} {_AS_SURV}", addition.column)
        if upper and "interval" in tests:
            ends = frame.numbers(upper, may_be_scalar=True)
            is_above = (codes != 2) | (ends > frame.numbers(self.outcome))
            frame.require(upper, is_above, f"above `{self.outcome.label}` in an interval", "Correct that row.", ends)
            self.ends = np.where(codes == 2, ends, 0)
            self.censored["upto"] = call(
                "where", tests["interval"], unwrapped(upper).expression, unwrapped(self.outcome).expression
            )

    def truncate(self, lower: Variable | None, upper: Variable | None) -> None:
        y = self.frame.numbers(self.outcome)
        for side, bound, relation, holds in (
            ("lower", lower, "at least", np.greater_equal),
            ("upper", upper, "at most", np.less_equal),
        ):
            if bound and side in self.truncated:
                refuse("`Surv` gives the lower bound already, as its start. Remove `lb`.", bound.column)
            if bound:
                is_inside = holds(y, self.frame.numbers(bound, may_be_scalar=True))
                self.frame.require(
                    self.outcome, is_inside, f"{relation} `{bound.label}`", "Correct or remove that row.", y
                )
                self.truncated[side] = unwrapped(bound).expression
        if lower:
            self.starts = self.frame.numbers(lower, may_be_scalar=True)

    def follow_up(self, start: Variable | None, status: Variable | None) -> None:
        """The event is 1 of 0 and 1, 2 of 1 and 2, or true; or the second of the column's `levels`."""
        frame = self.frame
        if start:
            times = frame.numbers(self.outcome)
            is_later = times > frame.numbers(start, may_be_scalar=True)
            frame.require(self.outcome, is_later, f"later than `{start.label}`", "Correct or remove that row.", times)
            self.truncate(start, None)
        if not status:
            return
        factor, levels = frame.factor(status), frame.levels.get(status.name or "")
        if levels is None:
            levels = [False, True] if factor.is_truth_value else [1, 2] if 2 in factor.labels else [0, 1]
        if len(levels) != 2 or not (factor.is_truth_value or set(map(str, factor.labels)) <= set(map(str, levels))):
            refuse(
                f"The status `{status.label}` holds {listed(list(map(str, factor.labels)))}. `Surv` takes 0 and 1, 1 "
                f'and 2, or false and true, the event last; or a comparison such as `{status.text} == "dead"`.',
                status.column,
            )
        is_censored = np.not_equal(factor.codes, factor.position_of(levels[1]))
        self.censored, self.is_lower_limit = {"right": factor.test_for(levels[0])}, is_censored
        self.is_right_censored, self.event = (
            is_censored,
            levels[1] if is_censored.all() else factor.labels[factor.position_of(levels[1])],
        )
        self.status_name = status.text
        self.status_levels = {status.name: list(levels)} if status.name else {}


def survival_arguments(outcome: Variable) -> tuple[Variable | None, Variable, Variable | None]:
    """Give the start, the stop and the status of a call of `Surv`."""
    time, second, status = outcome.arguments("time", "time2?", "event?")
    assert time
    return (time, second, status) if second and status else (None, time, second or status)
