"""The statements of a formula's terms for groups."""

import re
from itertools import combinations

import numpy as np

from bayesd.compiler.formula.design import Predictor, design
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.notation import Factor, GroupTerm, refuse
from bayesd.compiler.formula.priors import Declarations, number
from bayesd.compiler.language.values import distinct
from bayesd.core.errors import InputError


def _count(frame: Frame, factors: list[Factor]) -> int:
    return len(np.unique(np.column_stack([distinct(frame[own].values)[1] for own in factors]), axis=0))


def index_of(frame: Frame, term: GroupTerm, *, has_own_noise: bool) -> list[str]:
    """Give the columns that label the groups. One that the others determine is not needed."""
    factors = list(term.groups)
    if not factors:
        refuse("After `|` must stand a column of groups, as in `(1 | school)`.")
    name, count = ":".join(own.label for own in factors), _count(frame, factors)
    if count < 2:
        refuse(f"`{name}` is the same in every row, so there are no groups. Remove its term.", factors[0].column)
    if count == len(frame.rows) and has_own_noise:
        refuse(
            f"`{name}` has a label for each row, so its effects cannot be told from noise. Remove its term.",
            factors[0].column,
        )
    for factor in term.groups:
        others = [own for own in factors if own != factor]
        factors = others if others and _count(frame, others) == count else factors
    if len(factors) > 2:
        refuse(
            f"`{name}` crosses over two columns. Add a column with one label for each such group.", factors[0].column
        )
    return [frame[own].code for own in factors]


def _cholesky(text: Declarations, group: str, columns: list[Predictor], scales: list[str]) -> list[list[str]]:
    """Give the rows of the covariance's factor, up to the diagonal."""
    names = {(i, j): f"cor_{group}_{a.name}_{b.name}" for (i, a), (j, b) in combinations(enumerate(columns), 2)}
    shared = text.given("cor")
    eta = re.fullmatch(r"lkj(?:_corr)?\((?:.*,)?(.*)\)", shared or "")
    if len(columns) == 2 and not eta:
        cor = text.declare(names[0, 1], "uniform(-1, 1)", "cor", bounds="-1, 1")
        return [scales[:1], [f"{scales[1]} * {cor}", f"{scales[1]} * sqrt(1 - {cor}^2)"]]
    if shared and not eta:
        raise InputError('Three or more correlated effects take a prior such as "lkj(2)".', pointer="/priors/cor")
    matrix = text.name(f"R_{group}")
    text.lines.append(f"{matrix} ~ lkj_corr({len(columns)}, {eta[1].strip() if eta else 1})")
    text.defaults += [] if eta else [matrix.strip("`")]
    for (i, j), name in names.items():
        text.define(name, f"{matrix}[{i}, {j}]")
    factor = text.define(f"_L_{group}", f"[{', '.join(scales)}][:, None] * cholesky({matrix})")
    return [[f"{factor}[{i}, {j}]" for j in range(i + 1)] for i in range(len(columns))]


def group_effects(
    text: Declarations, frame: Frame, term: GroupTerm, index: str, prefix: str, spread: float
) -> list[str]:
    """Declare the effects, and give their terms in the predictor."""
    group, columns = prefix + ":".join(own.label for own in term.groups), design(frame, term.products)
    # An intercept is the value at zero, which may lie far from the data.
    reach = float(np.linalg.norm([1, *(each.values.mean() / each.spread for each in columns if each.code)]))
    scales = [
        text.declare(
            f"sd_{group}_{each.name}",
            f"half_student_t(3, {number(spread / each.spread if each.code else spread * reach)})",
            f"sd_{group}",
            "sd",
            bounds="lower=0",
        )
        for each in columns
    ]
    if len(columns) == 1 or not term.is_correlated:
        names = [text.name(f"r_{group}_{each.name}") for each in columns]
        text.lines += [f"{name}[{index}] ~ normal(0, {scale})" for name, scale in zip(names, scales, strict=True)]
        return [each.times(f"{name}[{index}]") for each, name in zip(columns, names, strict=True)]
    rows = _cholesky(text, group, columns, scales)
    if len(term.groups) > 1 and ", " in index:  # no array has a third axis
        scores = [text.name(f"z_{group}_{each.name}") for each in columns]
        text.lines += [f"{name}[{index}] ~ normal(0, 1)" for name in scores]
        sums = [
            " + ".join(f"{weight} * {name}[{index}]" for weight, name in zip(row, scores, strict=False)) for row in rows
        ]
        return [each.times(f"({own})") for each, own in zip(columns, sums, strict=True)]
    is_named = rows[0][0].endswith("]")
    written = f"[[{rows[0][0]}, 0],\n    [{', '.join(rows[1])}]]"
    factor = rows[0][0].rpartition("[")[0] if is_named else text.define(f"_L_{group}", written)
    name = text.name(f"r_{group}")
    text.lines.append(f"{name}[{index}, {len(columns)}] ~ multi_normal(0, cholesky={factor})")
    return [each.times(f"{name}[{index}, {at}]") for at, each in enumerate(columns)]
