"""Writes the model that a formula stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from bayesd.compiler.formula.design import INTERCEPT, check_rank, design, separating
from bayesd.compiler.formula.frame import Frame
from bayesd.compiler.formula.groups import group_effects, index_of
from bayesd.compiler.formula.notation import Factor, quoted, read_formula, refuse
from bayesd.compiler.formula.outcomes import Response
from bayesd.compiler.formula.priors import Declarations, number
from bayesd.compiler.graph.budget import metered
from bayesd.core.draws import Label
from bayesd.core.errors import listed
from bayesd.core.problem import Problem
from bayesd.core.schema import ResultWarning, WarningCode

_WIDTH = 2.5  # of a default prior, in spreads of the predictor
_KNOTS = 20
_LINE = 100  # characters


@dataclass
class Translation:
    model: str
    family: str
    levels: list[Label]  # of the outcome, if it has labels
    defaults: list[str]  # the parameters that have a default prior
    warnings: list[ResultWarning]


def _sum(terms: list[str]) -> str:
    lines = terms[:1] or ["0"]
    for term in terms[1:]:
        if len(lines[-1]) + len(term) > _LINE:
            lines.append(f"+ {term}")
        else:
            lines[-1] += f" + {term}"
    return lines[0] if len(lines) == 1 else "(" + "\n    ".join(lines) + ")"


class _Writer:
    def __init__(self, problem: Problem) -> None:
        self.formula = formula = read_formula(problem.formula or "")
        products = [*formula.products, *(own for term in formula.group_terms for own in (*term.products, term.groups))]
        factors = [formula.outcome, *formula.additions.values(), *(factor for own in products for factor in own)]
        self.frame = frame = Frame(problem.data, factors, problem.missing)
        for factor in factors[1 + len(formula.additions) :]:
            if factor == formula.outcome:
                refuse(
                    f"`{factor.label}` is the outcome, so it cannot explain itself. Remove it on the right.",
                    factor.column,
                )
        self.response, self.text = Response(frame, formula, problem), Declarations(problem.priors, frame.table.names)
        self.extras = [own[0] for own in formula.products if len(own) == 1 and own[0].function in ("s", "offset")]
        linear = [own for own in formula.products if not (len(own) == 1 and own[0] in self.extras)]
        if self.response.family_name == "ordinal" and () not in linear:
            refuse("The cutpoints of an `ordinal` outcome are its intercepts. Remove the `0 +` or `- 1`.")
        self.columns = design(frame, linear)
        self.warnings = check_rank(self.columns)
        self.cutpoints = ""
        self._check_repeated_effects()

    def _check_repeated_effects(self) -> None:
        seen = set()
        for term in self.formula.group_terms:
            for own in term.products:
                if (key := (frozenset(term.groups), frozenset(own))) in seen:
                    name = ":".join(each.label for each in own) or "The intercept"
                    refuse(
                        f"{name} varies twice by `{term.groups[0].label}`. Remove one, or begin it with `0 +`.",
                        term.groups[0].column,
                    )
                seen.add(key)

    def _population_terms(self, prefix: str) -> list[str]:
        text, response, spread = self.text, self.response, self.response.spread
        slopes, offsets = (
            [each for each in self.columns if each.code],
            [own for own in self.extras if own.function == "offset"],
        )
        centre = response.centre - sum(self.frame.numbers(own).mean() for own in offsets)
        has_intercept = len(slopes) < len(self.columns)
        width = _WIDTH * (spread if has_intercept else spread + abs(centre))
        names = [
            text.declare(f"b_{prefix}{each.name}", f"normal(0, {number(width / each.spread)})", "b") for each in slopes
        ]
        terms = [each.times(name) for each, name in zip(slopes, names, strict=True)]
        means = [(number(each.values.mean(), each.spread / 10), name) for each, name in zip(slopes, names, strict=True)]
        shift = _sum([f"{mean} * {name}" for mean, name in means if mean != "0"])
        if response.family_name == "ordinal":
            given, self.cutpoints = text.given("cutpoints", INTERCEPT), text.name("cutpoints")
            prior = given or f"normal({shift if not offsets else f'{shift} + {number(-centre, 0.1)}'}, {number(width)})"
            text.lines.append(f"{self.cutpoints}[{len(response.levels) - 1}] ~ ordered({prior})")
            return terms
        if not has_intercept:
            return terms
        default, name = f"normal({number(centre, spread)}, {number(width)})", f"b_{prefix}{INTERCEPT}"
        if shift == "0" or text.given(name):
            return [text.declare(name, default, INTERCEPT), *terms]
        at_means = text.declare(f"{prefix}{INTERCEPT}", default, INTERCEPT)
        text.lines[-1] += "  # where each predictor is at its mean"
        return [
            text.define(name, f"{at_means} - {shift if shift[0] == '(' or ' + ' not in shift else f'({shift})'}"),
            *terms,
        ]

    def _smooth(self, factor: Factor, prefix: str) -> str:
        """This is a P-spline: its weights' second differences are normal (Lang and Brezger 2004)."""
        text, own, spread = self.text, self.frame[factor], self.response.spread
        name, places = prefix + own.code.replace("`", "").replace(" ", ""), len(np.unique(self.frame.numbers(factor)))
        size = int(given[1]) if (given := re.search(r",\s*k\s*=\s*(\d+)$", factor.code)) else min(_KNOTS, places + 2)
        if places < 4 or not 4 <= size <= 200:
            refuse(
                f"`{factor.label}` needs 4 distinct values, and a `k` from 4 to 200. For a line, write `{own.code}`.",
                factor.column,
            )
        if any(each.code == own.operand for each in self.columns):
            refuse(
                f"`{factor.label}` holds a straight line already, which `{own.code}` repeats. Remove one.",
                factor.column,
            )
        bend = text.declare(f"sds_{name}", f"half_student_t(3, {number(2 * spread / size)})", "sds", bounds="lower=0")
        weights = text.name(f"s_{name}")
        text.lines.append(
            f"{weights}[{size}] ~ normal(2 * prev({weights}) - prev({weights}, lag=2), "
            f"where(row({weights}) == 1, {number(4 * _WIDTH * spread / size)}, {bend}))"
        )
        basis = text.define(f"_basis_{name}", f"bspline({own.code}, {size})")
        return f"({basis} - mean({basis}, axis=0)) @ {weights}"

    def _predictor(self, prefix: str = "") -> str:
        terms = self._population_terms(prefix)
        terms += [self._smooth(own, prefix) if own.function == "s" else self.frame[own].operand for own in self.extras]
        has_own_noise = "sigma" in self.response.family.priors and "se" not in self.formula.additions
        for term in self.formula.group_terms:
            index = ", ".join(index_of(self.frame, term, has_own_noise=has_own_noise))
            terms += group_effects(self.text, self.frame, term, index, prefix, self.response.spread)
        if not terms and not self.cutpoints:
            refuse("The formula has no term. Write `~ 1` for an intercept alone.")
        return self.text.define(f"_eta_{prefix}".rstrip("_"), _sum(terms))

    def _gap_statements(self) -> None:
        """A predictor with gaps is regressed on the complete ones, and on those with gaps that come before it."""
        text, frame = self.text, self.frame
        waiting = [name for name in frame.gapped if name not in frame.columns[self.formula.outcome]]
        while waiting:
            known = [
                each
                for each in self.columns
                if each.code and not any(set(frame.columns[own]) & set(waiting) for own in each.factors)
            ]
            column = quoted(name := waiting.pop(0))
            own = frame[Factor("", column, 1)]
            is_binary = own.is_condition or (not own.is_text and set(own.levels) <= {0, 1})
            is_label = any(name in frame.columns[each] for term in self.formula.group_terms for each in term.groups)
            is_label |= own.is_text or Factor("factor", column, 1) in frame.columns
            text.lines.append(f"# The gaps of {column}")
            if is_label and not is_binary:
                shares = text.name(f"p_{name}")
                text.lines += [f"{shares}[{column}] ~ dirichlet(1)", f"{column} ~ categorical({shares})"]
                continue
            values, users = (
                frame.numbers(Factor("", column, 1)),
                [each for each in frame.columns if name in frame.columns[each]],
            )
            for factor in (each for each in users if each.function == "s"):
                refuse(f'The gaps of `{name}` cannot be imputed inside `s`. Send "missing": "drop".', factor.column)
            if of_logs := values.min() > 0 and any(re.search(r"(log\w*|sqrt)\(", each.written) for each in users):
                values = np.log(values)
            centre, spread = (0, 2) if is_binary else (values.mean(), values.std() or 1)
            terms = [text.declare(f"m_{name}", f"normal({number(centre, spread)}, {number(_WIDTH * spread)})")]
            for each in known:
                slope = text.declare(f"m_{name}_{each.name}", f"normal(0, {number(spread / each.spread)})")
                terms.append(f"{slope} * ({each.code} - {number(each.values.mean(), each.spread)})")
            if is_binary:
                text.lines.append(f"{column} ~ bernoulli(logit={_sum(terms)})")
            else:
                scale = text.declare(f"sigma_{name}", f"half_student_t(3, {number(spread)})", bounds="lower=0")
                text.lines.append(f"{column} ~ {'lognormal' if of_logs else 'normal'}({_sum(terms)}, {scale})")

    def _check_separation(self) -> None:
        if self.response.yes_and_no and self.columns and (names := separating(self.columns, *self.response.yes_and_no)):
            message = (
                f"Every yes of `{self.formula.outcome.label}` lies on one side of every no in {listed(names)}, so the "
                "data give such an effect a direction but no limit, and its size is the prior's. Give it a prior that "
                "you believe in `priors`, or merge rare labels."
            )
            self.warnings.append(ResultWarning(code=WarningCode.SEPARATION, message=message))

    def write(self, formula: str) -> Translation:
        text, response, outcome = self.text, self.response, self.formula.outcome
        text.lines.append(f"# {' '.join(formula.split())}")
        if response.family_name == "categorical":
            etas = [self._predictor(f"{label}_") for label in response.levels[1:]]
            eta = f"transpose([0 * {etas[0]}, {', '.join(etas)}])"
        else:
            eta = self._predictor()
        names = {
            name: text.declare(
                name, prior.format(spread=number(response.noise)), bounds="0, 1" if name == "p_zero" else "lower=0"
            )
            for name, prior in response.family.priors.items()
            if name != "sigma" or "se" not in self.formula.additions
        }
        left = self.frame[outcome].code
        if left.strip("`") not in self.frame.table.names:
            left = text.define(re.sub(r"\W+", "_", f"{outcome.function}_{outcome.code}").strip("_"), left)
        text.lines.append(response.statement(left, eta, names | {"cutpoints": self.cutpoints}))
        self._gap_statements()
        text.check_all_used()
        self._check_separation()
        return Translation(
            "\n".join(text.lines), response.family_name, list(response.levels), text.defaults, self.warnings
        )


def translate(problem: Problem) -> Translation:
    with metered():
        return _Writer(problem).write(problem.formula or "")
