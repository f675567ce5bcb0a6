"""Cuts a cloud of points into pieces that Gaussians fit: separate modes, or stretches of a curved ridge.

The cloud is halved again and again, and then every cut that does not pay for its parameters is undone. Stopping at the
first useless cut would miss a grid of modes, where only the last cuts pay.
"""

from __future__ import annotations

import math

import numpy as np

from bayesd.execution.jit import compiled

_DEEPEST = 7


@compiled
def factorise(matrix: np.ndarray) -> float:
    """Overwrite the lower triangle of a correlation matrix with its Cholesky factor; gives the least squared pivot."""
    least = 1.0
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for at in range(column):
                rest -= matrix[row, at] * matrix[column, at]
            if column < row:
                matrix[row, column] = rest / matrix[column, column]
            else:
                rest = rest if rest > 1e-14 else 1e-14
                matrix[row, row] = math.sqrt(rest)
                least = min(least, rest)
    return least


@compiled
def moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The means, the standard deviations, the lower triangle of correlations, and standard scores by coordinate."""
    count, size = points.shape
    mean, sd, correlation, scores = np.zeros(size), np.zeros(size), np.zeros((size, size)), np.empty((size, count))
    for axis in range(size):
        for at in range(count):
            mean[axis] += points[at, axis] / count
        squares = 0.0
        for at in range(count):
            scores[axis, at] = points[at, axis] - mean[axis]
            squares += scores[axis, at] ** 2
        sd[axis] = max(math.sqrt(squares / count), 1e-15 * abs(mean[axis]), 1e-150)
        for at in range(count):
            scores[axis, at] /= sd[axis]
        for other in range(axis):
            product = 0.0
            for at in range(count):
                product += scores[axis, at] * scores[other, at]
            correlation[axis, other] = product / count
        correlation[axis, axis] = 1.0
    return mean, sd, correlation, scores


@compiled
def _best_cut(scores: np.ndarray, least: int) -> tuple[int, float]:
    """The coordinate and threshold that two means separate best, with `least` points on each side; -1 if none."""
    size, count = scores.shape
    best, best_axis, best_threshold = 0.0, -1, 0.0
    for axis in range(size):
        threshold = 0.0
        for _ in range(4):
            above, total = 0, 0.0
            for at in range(count):
                is_above = scores[axis, at] > threshold
                above += is_above
                total += scores[axis, at] * is_above
            if min(above, count - above) < least:
                break
            explained = total * total / (above * (count - above))
            if explained > best:
                best, best_axis, best_threshold = explained, axis, threshold
            threshold = (total / above - total / (count - above)) / 2
    return best_axis, best_threshold


@compiled
def clustered(points: np.ndarray) -> np.ndarray:
    """Reorder the points so that each piece is together; gives where each piece starts, and the end."""
    count, size = points.shape
    nodes, least = 2 << _DEEPEST, 2 * size + 4
    first, last, cost = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes)
    last[1] = count
    for node in range(1, nodes):
        own = last[node] - first[node]
        if not own:
            continue
        part = points[first[node] : last[node]]
        _, sd, correlation, scores = moments(part)
        factorise(correlation)
        cost[node] = (size * (size + 3) / 2 + 2) * 2 * own / max(own - size - 2, 1) - own * math.log(own)
        for axis in range(size):
            cost[node] += own * math.log(sd[axis] * correlation[axis, axis])
        axis, threshold = _best_cut(scores, least)
        if axis < 0 or 2 * node >= nodes:
            continue
        below = 0
        for at in range(own):
            if scores[axis, at] <= threshold:
                for column in range(size):
                    part[at, column], part[below, column] = part[below, column], part[at, column]
                below += 1
        first[2 * node], last[2 * node] = first[node], first[node] + below
        first[2 * node + 1], last[2 * node + 1] = first[node] + below, last[node]
    is_cut = np.zeros(nodes, np.bool_)
    for node in range(nodes // 2 - 1, 0, -1):
        if last[2 * node] and cost[2 * node] + cost[2 * node + 1] < cost[node]:
            is_cut[node], cost[node] = True, cost[2 * node] + cost[2 * node + 1]
    is_start = np.zeros(count + 1, np.bool_)
    is_start[0] = is_start[count] = True
    for node in range(1, nodes // 2):
        is_cut[node] &= node == 1 or is_cut[node // 2]
        if is_cut[node]:
            is_start[last[2 * node]] = True
    return np.nonzero(is_start)[0]
