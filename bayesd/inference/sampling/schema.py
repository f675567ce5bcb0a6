"""The request and the result of an MCMC run."""

from typing import Any, Literal

from pydantic import Field

from bayesd.core.long_run import RunOptions, RunResult
from bayesd.core.problem import LabelCoding, Problem, Vector
from bayesd.core.schema import CallCount, ChainSummary, Integer, Number, Real, Request, Result

Method = Literal["nuts", "metropolis"]


class Proposal(Request):
    type: Literal["random_walk", "independence"] = "random_walk"
    covariance: list[Vector] | None = Field(
        None,
        max_length=1000,
        fail_fast=True,
        description=(
            "Of the free parameters, on their own scale and in the order of the model's text. By default, learnt."
        ),
    )


class McmcRequest(RunOptions, Problem):
    method: Method = "nuts"
    chains: Integer = Field(4, ge=1, le=64)
    warmup: Integer | None = Field(
        None, ge=0, le=10_000_000, description="Warm-up steps a chain. By default, until settled."
    )
    draws: Integer | None = Field(
        None, ge=1, le=10**9, description="Draws kept from each chain. By default, until converged."
    )
    target_ess: Number = Field(1000, ge=1, description="The bulk and tail ESS to reach when `draws` is left out.")
    target_accept: Number | None = Field(
        None,
        gt=0,
        lt=1,
        description=(
            "By default 0.8 or 0.9 for NUTS, raised without being asked if draws diverge; 0.23 to 0.44 for Metropolis."
        ),
    )
    thin: Integer | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description=(
            "Keep one draw in this many. By default 1, but for Metropolis without `draws` the dimension, up to 100."
        ),
    )
    proposal: Proposal | None = Field(None, description="For Metropolis only. By default, a random walk.")


class Diagnostics(Result):
    chains: int
    draws: int = Field(description="Draws kept from each chain.")
    thin: int = Field(description="Steps taken for each draw kept.")
    warmup: int = Field(description="Warm-up steps of the chain that took most.")
    max_r_hat: Real
    min_ess_bulk: Real
    min_ess_tail: Real
    divergences: int
    acceptance_rate: Real
    gradient_evaluations: int = Field(
        description="Over all chains, warm-up included. Metropolis uses them only to look for modes."
    )
    density_evaluations: int = Field(description="With or without a gradient.")
    e_bfmi: list[Real] = Field(description="For each chain of NUTS.")
    step_size: list[Real] = Field(description="For each chain.")
    max_tree_depth_hits: int
    function_calls: CallCount = None
    failed_calls: CallCount = None


class RatioSummary(ChainSummary):
    sentence: str = Field(description="What it compares, in words.")


def _ratios(what: str) -> Any:
    return Field(None, exclude_if=lambda ratios: ratios is None, description=f"By coefficient, for a formula {what}.")


class McmcResult(LabelCoding, RunResult):
    method: Method
    parameters: dict[str, ChainSummary]
    odds_ratios: dict[str, RatioSummary] | None = _ratios("with the logit link")
    hazard_ratios: dict[str, RatioSummary] | None = _ratios("with proportional hazards")
    time_ratios: dict[str, RatioSummary] | None = _ratios("for the log of a time to an event")
    names: list[str] | None = Field(description="The rows of `covariance`; null above 100 parameters.")
    covariance: list[list[Real]] | None
    diagnostics: Diagnostics
    observed: list[str]
    dropped_rows: int
