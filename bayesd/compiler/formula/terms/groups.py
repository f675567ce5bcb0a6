"""Group-level (random) effects: `(1 + x | g)` and `(1 + x || g)`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np

from bayesd.compiler.formula.build import call, code, element, rounded, sum_of
from bayesd.compiler.formula.correlations import Correlations, declare_correlations
from bayesd.compiler.formula.design import Column, StandIn, design
from bayesd.compiler.formula.factors import Factor
from bayesd.compiler.formula.frame import Frame, unwrapped
from bayesd.compiler.formula.identification import Geometry
from bayesd.compiler.formula.model_text import POSITIVE
from bayesd.compiler.formula.notation import GroupTerm, Variable, label_of, refuse
from bayesd.compiler.formula.terms.base import PredictorContext, Term
from bayesd.compiler.language.syntax import Expression, Name

_MAX_CORRELATED = 30


def group_codes(frame: Frame, variables: Iterable[Variable]) -> np.ndarray:
    """Number the combinations of labels that occur."""
    codes = np.zeros(len(frame.rows), np.int64)
    for variable in variables:
        labels, own_codes = frame.value(variable).coded
        codes = np.unique(codes * len(labels) + own_codes, return_inverse=True)[1]
    return codes


def group_index(frame: Frame, groups: tuple[Variable, ...], *, has_residual_scale: bool) -> list[Variable]:
    """Give the variables that label the groups. One that the others determine is not needed."""
    name, column, count = label_of(groups), groups[0].column, group_codes(frame, groups).max() + 1
    if count < 2:
        refuse(f"`{name}` is the same in every row, so there are no groups. Remove its term.", column)
    if count == len(frame.rows) and has_residual_scale:
        refuse(f"`{name}` has a label for each row, so its effects cannot be told from noise. Remove its term.", column)
    needed = list(groups)
    for variable in groups:
        others = [other for other in needed if other != variable]
        needed = others if others and group_codes(frame, others).max() + 1 == count else needed
    if len(needed) > 2:
        refuse(f"`{name}` crosses over two columns. Add a column with one label for each such group.", column)
    return needed


class IndependentEffects(Term):
    """Each column has effects of its own, for the labels of `index`."""

    def __init__(self, group: str, index: list[Expression], columns: list[Column]) -> None:
        self.group, self.index, self.columns = group, index, columns
        self.description = f"Group-level effects by {group}: {', '.join(column.name for column in columns)}"

    def _name(self, context: PredictorContext) -> str:
        """As in brms, the group stands before the outcome or the parameter: `sd_school_sigma_Intercept`."""
        return f"{self.group}_{context.prefix[:-1]}" if context.prefix else self.group

    def _scale(self, context: PredictorContext, name: str, typical: float) -> Name:
        group, default = (
            self._name(context),
            code("half_student_t(3, s)", s=rounded(context.scale.spread / typical)),
        )
        return context.text.declare(f"sd_{group}_{name}", default, *self._sd_classes(context), bounds=POSITIVE)

    def _sd_classes(self, context: PredictorContext) -> tuple[str, ...]:
        return (*(f"sd{scope}_{self.group}" for scope in context.scopes), *context.classes("sd"))

    def _scales_as_written(self, context: PredictorContext) -> list[Name]:
        # An intercept is the value at zero, which may lie far from the data.
        reach = np.linalg.norm([1, *(it.values.mean() / it.spread for it in self.columns if not it.is_intercept)])
        return [
            self._scale(context, it.name, 1 / float(reach) if it.is_intercept else it.spread) for it in self.columns
        ]

    def declare(self, context: PredictorContext) -> list[Expression]:
        terms = []
        for column, scale in zip(self.columns, self._scales_as_written(context), strict=True):
            name = f"r_{self._name(context)}_{column.name}"
            effects = context.text.declare_array(name, self.index, code("normal(0, sd)", sd=scale))
            terms.append(context.times(column, element(effects, *self.index)))
        return terms


class CorrelatedEffects(IndependentEffects):
    """The default priors hold for effects of centred and orthogonal columns, so that no origin or reference matters.

    `basis` spans what the columns do, with each factor's labels in an order that does not depend on their names.
    """

    def __init__(self, group: str, index: list[Expression], columns: list[Column], basis: list[Column]) -> None:
        super().__init__(group, index, columns)
        self._basis = basis

    def _orthogonal_basis(self, pinned: set[int]) -> tuple[list[Column], np.ndarray, np.ndarray] | None:
        """Give the basis, the size of each column after Gram-Schmidt, and the matrix from their effects to ours.

        No later column is regressed on a `pinned` one, so the effects of that one stay as they were written.
        """
        basis, count = self.columns if pinned else self._basis, len(self.columns)
        geometry = Geometry([*basis, *self.columns], centred=False)
        if len(pinned) == count or len(geometry.independent(range(count))) < count:
            return None
        root, lengths = geometry.root / geometry.lengths, geometry.lengths
        residuals = root[:, :count].copy()
        for at in range(1, count):
            earlier = root[:, [other for other in range(at) if other not in pinned]]
            residuals[:, at] -= earlier @ np.linalg.lstsq(earlier, root[:, at])[0]
        sizes = np.linalg.norm(residuals, axis=0) * lengths[:count]
        exact = np.linalg.lstsq(root[:, count:], residuals)[0] * lengths[:count] / lengths[count:, None]
        return basis, sizes, np.vectorize(rounded)(exact, np.minimum(sizes / lengths[count:, None], 1) / 1000)

    def _cholesky(
        self, context: PredictorContext, scales: list[Name], names: Mapping[tuple[int, int], str]
    ) -> tuple[Expression, Correlations]:
        """Give the factor of the effects' covariance, and their correlations."""
        cor = declare_correlations(context.text, names, f"R_{self._name(context)}", context.classes("cor"))
        if cor.is_scalar:
            return code("[[a, 0], [b * cor, b * sqrt(1 - cor^2)]]", a=scales[0], b=scales[1], cor=cor.value), cor
        return code("scales[:, None] * cholesky(R)", scales=scales, R=cor.value), cor

    def declare(self, context: PredictorContext) -> list[Expression]:
        text, group, count = context.text, self._name(context), len(self.columns)
        sd_names = [f"sd_{group}_{column.name}" for column in self.columns]
        pairs = combinations(enumerate(self.columns), 2)
        cor_names = {(i, j): f"cor_{group}_{a.name}_{context.prefix}{b.name}" for (i, a), (j, b) in pairs}
        cor_classes, sd_classes = context.classes("cor"), self._sd_classes(context)
        is_cor_chosen = text.is_chosen(cor_names[0, 1], *cor_classes) if count == 2 else text.prior(*cor_classes)
        pinned = {at for at, name in enumerate(sd_names) if text.is_chosen(name, *sd_classes) or is_cor_chosen}
        found = self._orthogonal_basis(pinned)
        if found is None or np.array_equal(found[2], np.eye(count)):
            factor, cor = self._cholesky(context, self._scales_as_written(context), cor_names)
            cor.name_elements(text)
            return self._effects(context, text.define(f"_L_{group}", factor), None)
        basis, sizes, matrix = found
        text.comment(f"The priors of the effects of {self.group} hold for centred, uncorrelated predictors")
        # An effect that is ours already, but for its sign, keeps its name.
        same = {int(np.argmax(abs(row))): at for at, row in enumerate(matrix) if sorted(abs(row))[-2:] == [0, 1]}
        names = [self.columns[same[at]].name if at in same else f"{it.name}_centred" for at, it in enumerate(basis)]
        scales = [self._scale(context, name, size) for name, size in zip(names, sizes, strict=True)]
        centred = dict.fromkeys(cor_names, f"cor_{group}_centred")
        factor = text.define(f"_L_{group}", self._cholesky(context, scales, centred)[0])
        change = text.define(f"_T_{group}", matrix.tolist(), "from those effects to the formula's")
        cov = text.define(f"_cov_{group}", code("(T @ L) @ transpose(T @ L)", T=change, L=factor))
        sds = {row: scales[at] for at, row in same.items()}
        sds |= {
            at: text.define(name, call("sqrt", element(cov, at, at)))
            for at, name in enumerate(sd_names)
            if at not in sds
        }
        for (i, j), name in cor_names.items():
            text.define(name, code("cov / (a * b)", cov=element(cov, i, j), a=sds[i], b=sds[j]))
        return self._effects(context, factor, change)

    def _effects(self, context: PredictorContext, factor: Name, change: Name | None) -> list[Expression]:
        text, group, count = context.text, self._name(context), len(self.columns)
        if len(self.index) > 1:  # no array has a third axis
            factor = text.define(f"_M_{group}", code("T @ L", T=change, L=factor)) if change else factor
            z = [text.declare_array(f"z_{group}_{it.name}", self.index, code("normal(0, 1)")) for it in self.columns]
            sums = (
                sum_of([code("w * z", w=element(factor, i, j), z=element(z[j], *self.index)) for j in range(count)])
                for i in range(count)
            )
            return [context.times(column, total) for column, total in zip(self.columns, sums, strict=True)]
        prior = code("multi_normal(0, cholesky=L)", L=factor)
        effects = text.declare_array(f"{'z' if change else 'r'}_{group}", [*self.index, count], prior)
        if change:
            effects = text.define(f"r_{group}", code("z @ transpose(T)", z=effects, T=change))
        return [context.times(column, element(effects, *self.index, at)) for at, column in enumerate(self.columns)]


def group_effects(
    frame: Frame, term: GroupTerm, latent: Mapping[Variable, StandIn], outcome: np.ndarray, *, has_residual_scale: bool
) -> IndependentEffects:
    """`outcome` has a number for each row. Its means order a factor's labels, whatever they are called."""

    def by_mean_outcome(factor: Factor) -> list[int]:
        sums, counts = (np.bincount(factor.codes, weights, len(factor.labels)) for weights in (outcome, None))
        return list(np.lexsort([counts, sums / np.maximum(counts, 1)]).tolist())

    variables = group_index(frame, term.groups, has_residual_scale=has_residual_scale)
    group, index = label_of(term.groups), [unwrapped(variable).expression for variable in variables]
    columns = design(frame, term.products, latent)
    if len(columns) == 1 or not term.is_correlated:
        return IndependentEffects(group, index, columns)
    if len(columns) > _MAX_CORRELATED:
        message = (
            f"`{group}` would have {len(columns)} correlated effects, and at most {_MAX_CORRELATED} can be fitted."
        )
        refuse(f"{message} Write `||`, or make the factor a group too.", term.groups[0].column)
    return CorrelatedEffects(group, index, columns, design(frame, term.products, latent, by_mean_outcome))
