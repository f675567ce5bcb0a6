"""The No-U-Turn transition, compiled: multinomial sampling, with U-turn checks also across subtrees.

Momenta are kept in the whitened space, where they are also the velocities. Trees grow a leaf at a time: the binary
digits of the leaf's number tell which finished subtrees it completes.

A rotating step kicks by tan(step / 2) and drifts by sin(step), where the leapfrog has step / 2 and step. It is as
reversible and keeps volumes too, but it is exact for a standard normal: only what is not Gaussian limits its size.

On request, a step that changes the energy too much is split into 2, 4, 8 or more, so that a chain can enter a funnel
that its step size was not tuned for (as in the WALNUTS of Bou-Rabee, Carpenter, Kleppe and Liu, 2025). Where a whole
step is barely stable, though, the way back is seldom split alike, and a chain stops as at a wall, with no divergence.
So each trajectory then draws its own step size, which moves that place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesd.compiler.native.function import call
from bayesd.compiler.native.memory import LINE, aligned_zeros
from bayesd.compiler.native.random import fill_normal, uniform
from bayesd.execution.jit import compiled_in_place, inlined
from bayesd.inference.sampling.metric import stretched
from bayesd.inference.sampling.step_size import STEP, tune

MAX_DEPTH = 10
# The record of one transition. Its fields have the names of ArviZ's `sample_stats`.
RECORD = np.dtype(
    [
        ("lp", float),
        ("acceptance_rate", float),
        ("step_size", float),
        ("n_steps", int),
        ("tree_depth", int),
        ("diverging", bool),
        ("energy", float),
    ],
    align=True,
)
# Under the last two, most draws are a single long turn: in one step, or in two.
LEAPFROG, ROTATION, SINGLE_ROTATION, DOUBLE_ROTATION = range(4)
_SINGLE_STEP = 1.9  # a little over a quarter turn, so that one step forgets both a coordinate and its square
_TREE_PERIOD = 8  # one draw in this many still grows a tree, which reaches where a single step is refused
_DIVERGENT_ERROR = 1000.0
_MAX_STEP_ERROR = 1.5  # in energy, before a step is split

# Rows of the workspace. Each end of the trajectory has a position, a momentum and a whitened gradient after one
# another; each subtree its first momentum, its last and their sum.
POSITION, GRADIENT, _PROPOSED, _PROPOSED_GRADIENT, _LEAF_GRADIENT, _VELOCITY, _SCALED = range(7)
_TREE_SUM, _OLD_END, _NEW_SUM = range(7, 10)
_ENDS = 10
_BEFORE_STEP, _AFTER_STEP_GRADIENT = 16, 19
_SUBTREES = 20


def new_workspace(dimension: int) -> np.ndarray:
    rows, width = _SUBTREES + 3 * (MAX_DEPTH + 1), (dimension // LINE + 1) * LINE
    return aligned_zeros(rows * width)[: rows * width].reshape(rows, width)


@inlined
def _copy(work: np.ndarray, target: int, source: int) -> None:
    for at in range(work.shape[1]):
        work[target, at] = work[source, at]


@inlined
def _whiten_gradient(work: np.ndarray, metric: Any, source: int, target: int) -> None:
    scale, matrix, factors = metric
    scaled = _SCALED if len(matrix) else target
    for at in range(len(scale)):
        work[scaled, at] = work[source, at] * scale[at]
    if len(matrix):
        stretched(matrix, factors, work[_SCALED], work[target])


@inlined
def _leapfrog(
    density: int, scratch: int, work: np.ndarray, metric: Any, end: int, kick: float, drift: float
) -> tuple[float, float]:
    """Move one end of the trajectory; gives its log density and energy."""
    scale, matrix, factors = metric
    momentum, white = end + 1, end + 2
    for at in range(len(scale)):
        work[momentum, at] += kick * work[white, at]
    velocity = momentum
    if len(matrix):
        velocity = _VELOCITY
        stretched(matrix, factors, work[momentum], work[velocity])
    for at in range(len(scale)):
        work[end, at] += drift * scale[at] * work[velocity, at]
    log_density = call(density, work[end].ctypes.data, work[_LEAF_GRADIENT].ctypes.data, scratch)
    _whiten_gradient(work, metric, _LEAF_GRADIENT, white)
    kinetic = 0.0
    for at in range(len(scale)):
        moved = work[momentum, at] + kick * work[white, at]
        work[momentum, at] = moved
        kinetic += moved * moved
    return log_density, 0.5 * kinetic - log_density


@inlined
def _copy_end(work: np.ndarray, target: int, source: int) -> None:
    for row in range(3):
        _copy(work, target + row, source + row)


@compiled_in_place
def _fewest_halvings(
    density: int, scratch: int, work: np.ndarray, metric: Any, end: int, step: float, energy: float, allowed: range
) -> tuple[int, float, float, int]:
    """Take the step from `_BEFORE_STEP` in as few parts as keep the energy steady, which is the same test backwards.

    Gives the halvings, or -1 if none of those allowed will do; the log density and energy reached; and the gradients.
    """
    spent = 0
    for halvings in allowed:
        _copy_end(work, end, _BEFORE_STEP)
        lowest = highest = reached = energy
        drift = step / (1 << halvings)
        for part in range(1 << halvings):
            log_density, reached = _leapfrog(density, scratch, work, metric, end, drift / 2, drift)
            lowest, highest, spent = min(lowest, reached), max(highest, reached), spent + 1
            if not (math.isfinite(reached) and highest - lowest < _MAX_STEP_ERROR):
                break
            if part + 1 == 1 << halvings:
                return halvings, log_density, reached, spent
    return -1, -math.inf, math.inf, spent


@compiled_in_place
def _split_step(
    density: int, scratch: int, work: np.ndarray, metric: Any, end: int, step: float, energy: float, max_halvings: int
) -> tuple[float, float, int, bool]:
    """Gives the log density, the energy, the gradients spent, and whether the step back would be split alike."""
    _copy_end(work, _BEFORE_STEP, end)
    halvings, log_density, energy, spent = _fewest_halvings(
        density, scratch, work, metric, end, step, energy, range(max_halvings + 1)
    )
    if halvings < 1:
        return log_density, energy, spent, True
    _copy_end(work, _BEFORE_STEP, end)
    _copy(work, _AFTER_STEP_GRADIENT, _LEAF_GRADIENT)
    fewer, _, _, checked = _fewest_halvings(density, scratch, work, metric, end, -step, energy, range(halvings))
    _copy_end(work, end, _BEFORE_STEP)
    _copy(work, _LEAF_GRADIENT, _AFTER_STEP_GRADIENT)
    return log_density, energy, spent + checked, fewer < 0


@inlined
def _join(work: np.ndarray, dimension: int, old: tuple[int, int, int], new: tuple[int, int, int]) -> bool:
    """Put the sum of two adjoining trees in `_NEW_SUM`; gives whether together they make no U-turn."""
    whole_start = whole_end = early_start = early_end = late_start = late_end = 0.0
    for at in range(dimension):
        old_first, old_last, old_sum = work[old[0], at], work[old[1], at], work[old[2], at]
        new_first, new_last, new_sum = work[new[0], at], work[new[1], at], work[new[2], at]
        work[_NEW_SUM, at] = old_sum + new_sum
        whole_start += (old_sum + new_sum) * old_first
        whole_end += (old_sum + new_sum) * new_last
        early_start += (old_sum + new_first) * old_first
        early_end += (old_sum + new_first) * new_first
        late_start += (old_last + new_sum) * old_last
        late_end += (old_last + new_sum) * new_last
    return min(whole_start, whole_end, early_start, early_end, late_start, late_end) > 0


@inlined
def _add_leaf(work: np.ndarray, dimension: int, leaf: int, momentum: int) -> bool:
    """Merge a leaf with the subtrees that it completes, and stack the result; gives whether none turned."""
    first = total = momentum
    subtree = _SUBTREES
    while leaf & 1:
        if not _join(work, dimension, (subtree, subtree + 1, subtree + 2), (first, momentum, total)):
            return False
        first, total = subtree, _NEW_SUM
        subtree += 3
        leaf >>= 1
    _copy(work, subtree, first)
    _copy(work, subtree + 1, momentum)
    _copy(work, subtree + 2, total)
    return True


@compiled_in_place
def _transition(
    density: int,
    scratch: int,
    work: np.ndarray,
    metric: Any,
    rng: np.ndarray,
    step: float,
    limits: tuple[int, int],
    rotations: int,
    stop: np.ndarray,
    record: np.void,
) -> float:
    """Replace POSITION, GRADIENT and their `record`; gives the acceptance rate of whole steps.

    Each step is made of this many `rotations`, or with none it is the leapfrog's.
    """
    dimension, (max_depth, max_halvings) = len(metric[0]), limits
    _copy(work, _ENDS, POSITION)
    fill_normal(rng, work[_ENDS + 1], dimension)
    _whiten_gradient(work, metric, GRADIENT, _ENDS + 2)
    _copy_end(work, _ENDS + 3, _ENDS)
    _copy(work, _TREE_SUM, _ENDS + 1)
    initial_energy = -record["lp"]
    for at in range(dimension):
        initial_energy += 0.5 * work[_ENDS + 1, at] ** 2
    record["energy"] = initial_energy

    tree_weight, acceptance, of_whole_steps, leaves, steps, depth = 1.0, 0.0, 0.0, 0, 0, 0
    forward_energy = backward_energy = initial_energy
    is_growing, is_divergent = True, False
    parts = max(rotations, 1)
    kick, drift = (math.tan(step / parts / 2), math.sin(step / parts)) if rotations else (step / 2, step)
    while is_growing and depth < max_depth:
        is_forward = uniform(rng) < 0.5
        end, other_end = (_ENDS + 3, _ENDS) if is_forward else (_ENDS, _ENDS + 3)
        _copy(work, _OLD_END, end + 1)
        new_weight = proposed_density = proposed_energy = 0.0
        energy, sign = (forward_energy, 1.0) if is_forward else (backward_energy, -1.0)
        for leaf in range(1 << depth):
            if max_halvings:
                log_density, energy, spent, is_reversible = _split_step(
                    density, scratch, work, metric, end, sign * step, energy, max_halvings
                )
            else:
                for _ in range(parts):
                    log_density, energy = _leapfrog(density, scratch, work, metric, end, sign * kick, sign * drift)
                spent, is_reversible = parts, True
            leaves, steps = leaves + 1, steps + spent
            is_divergent = not (math.isfinite(energy) and energy - initial_energy < _DIVERGENT_ERROR)
            if is_divergent or not is_reversible or stop[0]:
                is_growing = False
                break
            weight = math.exp(min(initial_energy - energy, 600.0))
            acceptance += min(weight, 1.0)
            of_whole_steps += min(weight, 1.0) * (spent == 1)
            new_weight += weight
            if uniform(rng) * new_weight <= weight:
                _copy(work, _PROPOSED, end)
                _copy(work, _PROPOSED_GRADIENT, _LEAF_GRADIENT)
                proposed_density, proposed_energy = log_density, energy
            if not _add_leaf(work, dimension, leaf, end + 1):
                is_growing = False
                break
        forward_energy, backward_energy = (energy, backward_energy) if is_forward else (forward_energy, energy)
        if is_growing:
            # Favouring the new half moves the chain further, and leaves the posterior unchanged.
            if uniform(rng) * tree_weight < new_weight:
                _copy(work, POSITION, _PROPOSED)
                _copy(work, GRADIENT, _PROPOSED_GRADIENT)
                record["lp"], record["energy"] = proposed_density, proposed_energy
            tree_weight += new_weight
            new = _SUBTREES + 3 * depth
            is_growing = _join(work, dimension, (other_end + 1, _OLD_END, _TREE_SUM), (new, new + 1, new + 2))
            _copy(work, _TREE_SUM, _NEW_SUM)
            depth += 1
    record["acceptance_rate"], record["diverging"] = acceptance / leaves, is_divergent
    record["n_steps"], record["tree_depth"] = steps, depth
    return of_whole_steps / leaves


@compiled_in_place
def run(
    density: int,
    scratch: int,
    work: np.ndarray,
    metric: Any,
    rng: np.ndarray,
    tuner: np.ndarray,
    limits: tuple[int, int],
    stepping: int,
    jitter: float,
    stop: np.ndarray,
    record: np.void,
    block: Any,
    budget: int,
) -> tuple[int, int]:
    """Go on filling a `Block` until about `budget` gradients are spent; gives its steps done, and the gradients.

    `limits` are the depth of a tree, and how often a step may be halved. Where it may, the longest step is `jitter`
    times the shortest.
    """
    draws, statistics, gradients, thin, done = block
    spent = 0
    while done < len(draws) * thin and spent < budget and not stop[0]:
        diverged_before = done % thin > 0 and record["diverging"]
        is_single = stepping >= SINGLE_ROTATION and done % _TREE_PERIOD > 0
        step, own_limits = (_SINGLE_STEP, (1, 0)) if is_single else (tuner[STEP], limits)
        if own_limits[1]:
            step /= jitter ** uniform(rng)
        rotations = 2 if is_single and stepping == DOUBLE_ROTATION else int(stepping != LEAPFROG)
        acceptance = _transition(density, scratch, work, metric, rng, step, own_limits, rotations, stop, record)
        record["step_size"] = tuner[STEP]
        spent += record["n_steps"]
        record["diverging"] |= diverged_before  # thinning must not hide a divergence
        if stop[0]:
            break
        row = done // thin
        done += 1
        if len(gradients):
            if not is_single:
                tune(tuner, acceptance)
            for at in range(draws.shape[1]):
                gradients[row, at] = work[GRADIENT, at]
        for at in range(draws.shape[1]):
            draws[row, at] = work[POSITION, at]
        statistics[row] = record
    return done, spent
