"""Compiles or loads everything that jobs share, so that no job waits for it."""

import numpy as np

from bayesd.compiler.graph.kernels import KERNELS
from bayesd.compiler.native import scattering
from bayesd.compiler.sequential.integrator import scan_loop
from bayesd.entry_points.evidence import run_evidence
from bayesd.entry_points.mcmc import run_mcmc
from bayesd.entry_points.problem import model_of
from bayesd.execution.runtime import Runtime
from bayesd.execution.symbols import loop_address
from bayesd.inference.evidence.schema import EvidenceRequest
from bayesd.inference.sampling.adaptation import SAMPLERS
from bayesd.inference.sampling.chain import Start
from bayesd.inference.sampling.mixture_chain import MixtureChain
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.inference.sampling.target import Target
from bayesd.inference.sampling.unordered import Unordered
from bayesd.posterior.intervals import means_and_intervals


def warm_up() -> None:
    for loop in (
        *(kernel.loop for kernel in KERNELS),
        scattering.add_at,
        scattering.add_lanes,
        scattering.add_rows,
        scattering.add_runs,
        scan_loop,
    ):
        loop_address(loop)
    means_and_intervals(np.zeros((2, 1000)), 0.95)
    problem = {"model": "mu ~ normal(0, 1); sigma ~ half_normal(1); y ~ normal(mu, sigma)", "data": {"y": [1, 2, 4]}}
    for method in SAMPLERS:
        request = McmcRequest.model_validate(problem | {"method": method, "seed": 0, "draws": 100})
        run_mcmc(request, Runtime())[0].model_dump_json()
    effects = {"model": "s ~ half_normal(1); m ~ normal(0, 1); a[3] ~ normal(m, s); y ~ poisson(exp(a))"}
    run_mcmc(McmcRequest.model_validate(problem | effects | {"seed": 0, "draws": 10, "warmup": 20}), Runtime())
    mixture = {"model": "m[2] ~ ordered(normal(0, 5)); y ~ mixture([0.5, 0.5], normal(m[0], 1), normal(m[1], 1))"}
    request = McmcRequest.model_validate(problem | mixture)
    space, rng = Unordered(model_of(request)), np.random.default_rng(0)
    chain = MixtureChain(space, Target(space, "native").density, Start(np.zeros(2)), rng, request)
    chain.draw_from(chain.position, np.zeros(1, np.int64))
    run_evidence(EvidenceRequest.model_validate(problem | {"seed": 0}), Runtime())[0].model_dump_json()
