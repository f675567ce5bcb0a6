"""The request and the result of an MCMC run."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from bayesd.long_run import RunOptions, RunResult
from bayesd.problem import Problem
from bayesd.schema import ChainSummary, Integer, Number, Real, Result

Method = Literal["nuts"]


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
        None, gt=0, lt=1, description="By default 0.8 for NUTS, raised without being asked if draws diverge."
    )
    thin: Integer = Field(1, ge=1, le=1_000_000, description="Keep one draw in this many.")


class Diagnostics(Result):
    chains: int
    draws: int = Field(description="Draws kept from each chain.")
    warmup: int = Field(description="Warm-up steps of the chain that took most.")
    max_r_hat: Real
    min_ess_bulk: Real
    min_ess_tail: Real
    divergences: int
    acceptance_rate: Real
    gradient_evaluations: int = Field(description="Over all chains, warm-up included.")
    e_bfmi: list[Real] = Field(description="For each chain.")
    step_size: list[Real] = Field(description="For each chain.")
    max_tree_depth_hits: int


class McmcResult(RunResult):
    method: Method
    parameters: dict[str, ChainSummary]
    names: list[str] | None = Field(description="The rows of `covariance`; null above 100 parameters.")
    covariance: list[list[Real]] | None
    diagnostics: Diagnostics
    observed: list[str]
    dropped_rows: int
