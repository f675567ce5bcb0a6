"""Fuzz the parser and the checker: `python -m benchmarks.fuzz --seconds 600`.

Each seed grows a model one statement at a time, keeping those that are accepted, and then spoils its text, data and
options. Every case must end in a result or an InputError, and soon. Some models are also compiled, and the two
evaluators must agree on them.
"""

import argparse
import faulthandler
import itertools
import json
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from random import Random

import numpy as np
from pydantic import ValidationError

from bayesd.compiler.graph.gradient import gradient
from bayesd.compiler.language.lowering import build_model
from bayesd.compiler.native.function import CompiledFunction
from bayesd.core.errors import InputError
from bayesd.core.problem import Problem
from bayesd.entry_points.check import check
from benchmarks.random_problems import Generator

CPU_SECONDS = 2


class TooSlow(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


@contextmanager
def cpu_limit(seconds):
    def interrupt(*_):
        raise TooSlow(f"over {seconds} s of CPU")

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def compare_evaluators(model, rng):
    """Whether they could be compared. An ill-conditioned model is allowed what rounding its input would change."""
    slope = gradient(model.log_density, model.unconstrained)
    native, numpy = (
        CompiledFunction(model.unconstrained, model.log_density, slope, engine) for engine in ("native", "numpy")
    )
    point = rng.normal(0, 0.7, model.dimension)
    found, expected = np.append(*native(point)), np.append(*numpy(point))
    if not np.isfinite(found).all() and not np.isfinite(expected).all():
        return False
    with np.errstate(all="ignore"):
        nearby = [np.append(*numpy(point + rng.normal(0, 1e-13, len(point)))) for _ in range(4)]
        allowed = 1e-8 * (1 + abs(expected).max()) + 100 * abs(nearby - expected).max()
        assert abs(found - expected).max() <= allowed, f"the evaluators differ: {found[:6]} against {expected[:6]}"
    return True


class Fuzzer:
    def __init__(self, cpu_seconds=CPU_SECONDS):
        self.cpu_seconds = cpu_seconds
        self.counts = Counter()
        self.failures = []

    @contextmanager
    def watching(self, seed, body):
        try:
            yield
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)[-4:]
            where = [f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames]
            self.failures.append({"seed": seed, "error": repr(error)[:300], "where": where, "problem": body})

    def is_accepted(self, seed, body):
        with self.watching(seed, body), cpu_limit(self.cpu_seconds), warnings.catch_warnings(action="error"):
            try:
                check(Problem.model_validate_json(json.dumps(body))).model_dump_json()
            except (InputError, ValidationError) as error:
                if isinstance(error, InputError):
                    assert error.pointer.startswith("/"), f"no pointer for: {error}"
                self.counts["refused"] += 1
                return False
            self.counts["accepted"] += 1
            return True
        return False

    def run(self, seed):
        random = Random(seed)
        generator, lines = Generator(random), []
        for _ in range(random.randint(5, 30)):
            line, name = generator.statement()
            if self.is_accepted(seed, {"model": [*lines, line], "data": generator.data}):
                lines.append(line)
                generator.names += [name] if name else []
        random.shuffle(lines)
        grown = {"model": lines, "data": generator.data}
        spoilt = [grown | {"model": generator.mutated("\n".join(lines))} for _ in range(6)]
        spoilt += [grown | generator.options() for _ in range(8)]
        accepted = [body for body in [grown, *spoilt] if self.is_accepted(seed, body)]
        if accepted:
            body = random.choice(accepted)
            with self.watching(seed, body):
                model = build_model(Problem.model_validate_json(json.dumps(body)))
                if model.dimension:
                    self.counts["compared"] += compare_evaluators(model, np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first; each failure names its own")
    arguments = parser.parse_args()
    faulthandler.enable()
    fuzzer, end = Fuzzer(), time.monotonic() + arguments.seconds
    for seed in itertools.count(arguments.seed):
        reported = len(fuzzer.failures)
        fuzzer.run(seed)
        for failure in fuzzer.failures[reported:]:
            print(json.dumps(failure), flush=True)
        if time.monotonic() > end:
            break
    print(f"Seeds {arguments.seed} to {seed}: {dict(fuzzer.counts)}, {len(fuzzer.failures)} failures", file=sys.stderr)
    sys.exit(bool(fuzzer.failures))


if __name__ == "__main__":
    main()
