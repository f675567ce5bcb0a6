"""The request and the result of a comparison of arms."""

from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from pydantic import Field, model_validator

from bayesd.core.errors import InputError, listed, pointer_to, suggestion
from bayesd.core.schema import Flag, Level, Number, Real, Request, Result, ResultWarning, Summary
from bayesd.exact.conjugate.priors import BetaPrior, GammaPrior, NormalGamma, NormalPrior, Positive

MAX_ARMS = 100

Data = TypeVar("Data")
ArmPrior = TypeVar("ArmPrior")


class ArmsRequest(Request, Generic[Data, ArmPrior]):
    arms: dict[str, Data] = Field(min_length=2, max_length=MAX_ARMS)
    prior: ArmPrior | None = Field(None, description="For every arm that has none under `priors`.")
    priors: dict[str, ArmPrior] = Field(default_factory=dict)
    control: str | None = None
    lower_is_better: Flag = False
    rope: tuple[Number, Number] | None = Field(None, description="The differences that are too small to matter.")
    allocation: dict[str, Positive] | None = Field(None, description="The planned share, or weight, of each arm.")
    lift_prior: NormalPrior | None = Field(
        None, description="The lifts that such experiments have. It shrinks each `lift`."
    )
    level: Level = 0.95

    @model_validator(mode="after")
    def _ordered_rope(self) -> Self:
        if self.rope and self.rope[0] > self.rope[1]:
            raise ValueError("must have a `rope` that runs from its lower end to its higher")
        return self

    def each(self) -> Iterator[tuple[str, Data, ArmPrior | None]]:
        """Give each arm's name, data and prior. They are sorted, so that their order cannot touch even the rounding."""
        self._check_names()
        for name in sorted(self.arms):
            yield name, self.arms[name], self.priors.get(name, self.prior)

    def _check_names(self) -> None:
        named = [(name, ("priors", name)) for name in self.priors]
        named += [(name, ("allocation", name)) for name in self.allocation or ()]
        for name, keys in [*named, *([] if self.control is None else [(self.control, ("control",))])]:
            if name not in self.arms:
                hint = suggestion(name, self.arms) or f" The arms are {listed(list(self.arms))}."
                raise InputError(f"`{keys[0]}` names `{name}`, which is not an arm.{hint}", pointer=pointer_to(*keys))
        if self.allocation is not None and (missing := [name for name in self.arms if name not in self.allocation]):
            raise InputError(f"`allocation` needs a share for {listed(missing)} too.", pointer="/allocation")
        for name in ("rope", "lift_prior") if self.control is None else ():
            if getattr(self, name):
                raise InputError(
                    f"`{name}` is about the change from a control. Name one in `control`.", pointer=f"/{name}"
                )


class RevenuePosterior(Result):
    conversion: BetaPrior
    log_amount: NormalGamma
    per_user: Summary = Field(description="The mean revenue, which is what is compared.")


Posterior = BetaPrior | GammaPrior | NormalPrior | NormalGamma | RevenuePosterior


class ArmResult(Result):
    posterior: Posterior | None = Field(description="Null, as all else is, for an arm with too little data.")
    probability_best: Real = None
    expected_loss: Real = Field(None, description="The mean shortfall from the best arm, in the parameter's units.")
    probability_beats_control: Real = None
    difference: Summary | None = Field(None, description="Arm - control.")
    lift: Summary | None = Field(
        None, description="Arm / control - 1, with the sign of `difference` if the control is negative."
    )
    probability_in_rope: Real = None


class ArmsResult(Result):
    arms: dict[str, ArmResult]
    sample_ratio_p_value: Real = Field(description="With `allocation`: how well the arms' sizes fit it.")
    warnings: list[ResultWarning]
