"""The parts of a generated linear predictor: each as model text, perhaps as a formula's term, and in NumPy."""

import math

import numpy as np
from scipy import special, stats
from scipy.interpolate import BSpline

from benchmarks.invariance.families import Numbers


class Term:
    """`text` is added to `eta`. In it and in `priors`, `{by}` tells the series apart and `{y}` is the outcome."""

    priors, text, formula = "", "0", None
    columns = ()  # that it needs
    by_row = ()  # its unknowns with an element for each row
    learns_from_rows = False  # so the model is another one when a row is left out

    def __init__(self, rng, case):
        self.case, self.variant = case, int(rng.integers(6))

    def value(self, simulator):
        return 0

    def after_outcome(self, simulator):
        pass

    def history(self, simulator):
        return simulator.history(self, self.case.by)


class Intercept(Term):
    priors, text, formula = "b_Intercept ~ normal(0, 0.5)", "b_Intercept", "1"

    def value(self, simulator):
        return simulator["b_Intercept"]


class Linear(Term):
    """Its column is the one that is imputed, and the one whose effect is asked for."""

    formula, columns = "w", ("w",)

    def __init__(self, rng, case):
        super().__init__(rng, case)
        self.learns_from_rows = self.variant < 2 and not case.is_formula
        self.text = "b_w * (w - mean(w))" if self.learns_from_rows else "b_w * w"
        self.priors = "b_w ~ normal(0.5, 0.2)" + "; m_w ~ normal(0, 1); w ~ normal(m_w, 1)" * case.imputes_w

    def value(self, simulator):
        w = simulator.row["w"]
        if self.case.imputes_w and not self.case.is_formula:
            w = simulator.observe("w", Numbers(stats.norm, simulator["m_w"], 1))
        elif w is None:
            w = simulator.element("w", simulator.row["id"])
        if self.learns_from_rows:
            w = w - simulator.once("mean of w", lambda: simulator.fitted_column("w").mean(axis=1))
        return simulator["b_w"] * w


def standardised(case, x):
    fitted = [row["x"] for row in case.fitted_rows]
    return (x - np.mean(fitted)) / np.std(fitted, ddof=1)


class Standardised(Term):
    """Its column is the one that is shifted and rescaled."""

    priors, text, formula, columns = "b_x ~ normal(0.3, 0.2)", "b_x * (x - mean(x)) / sd(x)", "x", ("x",)

    def __init__(self, rng, case):
        super().__init__(rng, case)
        self.learns_from_rows = not case.is_formula

    def value(self, simulator):
        x = simulator.row["x"]
        return simulator["b_x"] * (x if self.case.is_formula else standardised(self.case, x))


class Factor(Term):
    priors, text, formula, columns = "b_arm_old ~ normal(0.5, 0.2)", 'b_arm_old * (arm == "old")', "arm", ("arm",)

    def value(self, simulator):
        return simulator["b_arm_old"] * (simulator.row["arm"] == "old")


class Flag(Term):
    priors, text, columns = "by_flag[2] ~ normal([0, 0.7], 0.2)", "by_flag[flag]", ("flag",)

    def value(self, simulator):
        return simulator["by_flag"][:, int(simulator.row["flag"])]


class Offset(Term):
    text, formula, columns = "log(exposure)", "offset(log(exposure))", ("exposure",)

    def value(self, simulator):
        return np.log(simulator.row["exposure"])


class Matrix(Term):
    priors, text, columns = "b_X[2] ~ normal(0.3, 0.2)", "X @ b_X", ("X",)

    def value(self, simulator):
        return simulator["b_X"] @ simulator.row["X"]


class Lookup(Term):
    priors, text, columns = "b_price ~ normal(0.7, 0.2)", "b_price * price[item]", ("item",)

    def value(self, simulator):
        return simulator["b_price"] * self.case.constants["price"][simulator.row["item"]]


class UserFunction(Term):
    priors = "half ~ lognormal(0, 0.3); hill(dose, k) = dose^power / (k^power + dose^power)"
    text, columns = "hill(exposure, half)", ("exposure",)

    def value(self, simulator):
        return 1 / (1 + (simulator["half"] / simulator.row["exposure"]) ** self.case.constants["power"])


class Integral(Term):
    priors, text = "fade ~ lognormal(0, 0.3)", "integrate(exp(-fade * s), s, 0, exposure)"
    columns = ("exposure",)

    def value(self, simulator):
        return -np.expm1(-simulator["fade"] * simulator.row["exposure"]) / simulator["fade"]


class GroupIntercept(Term):
    group, columns = "g", ("g",)

    def __init__(self, rng, case):
        super().__init__(rng, case)
        group, self._is_centred = self.group, self.variant % 2 or case.is_formula
        self._effect, self._sd = f"r_{group}_Intercept", f"sd_{group}_Intercept"
        self.text, self.formula = f"{self._effect}[{group}]", f"(1 | {group})"
        self.priors = f"{self._sd} ~ lognormal(-0.5, 0.2); " + (
            f"{self._effect}[{group}] ~ normal(0, {self._sd})"
            if self._is_centred
            else f"z_{group}[{group}] ~ normal(0, 1); {self._effect} = {self._sd} * z_{group}"
        )

    def value(self, simulator):
        label = simulator.row[self.group]
        return simulator.by_label(self._effect, label, lambda: simulator[self._sd] * simulator.group_normal())


class SecondGroup(GroupIntercept):
    group, columns = "h", ("h",)


class GroupPredictor(Term):
    priors = "b_size ~ normal(0.5, 0.2); by_size[g] ~ normal(b_size * per(g, size), 0.5)"
    text, columns = "by_size[g]", ("g", "size")

    def value(self, simulator):
        centre = simulator["b_size"] * simulator.row["size"]
        return simulator.by_label("by_size", simulator.row["g"], lambda: centre + 0.5 * simulator.group_normal())


class CorrelatedSlopes(Term):
    priors = (
        "sd_g_Intercept ~ lognormal(-0.5, 0.2); sd_g_q ~ lognormal(-0.5, 0.2); cor_g_Intercept_q ~ uniform(0.3, 0.9); "
        "_both = cor_g_Intercept_q * sd_g_Intercept * sd_g_q; "
        "r_g[g, 2] ~ multi_normal(0, [[sd_g_Intercept^2, _both], [_both, sd_g_q^2]])"
    )
    text, formula, columns = "r_g[g, 0] + r_g[g, 1] * q", "(1 + q | g)", ("g", "q")

    def value(self, simulator):
        def draw_new():
            first, other, correlation = (
                simulator.group_normal(),
                simulator.group_normal(),
                simulator["cor_g_Intercept_q"],
            )
            second = correlation * first + np.sqrt(1 - correlation**2) * other
            return np.c_[simulator["sd_g_Intercept"] * first, simulator["sd_g_q"] * second]

        return simulator.by_label("r_g", simulator.row["g"], draw_new) @ [1, simulator.row["q"]]


def spline_basis(case, column, size):
    """Give cubic B-splines that go on straight beyond the fitted range, and their values in the fitted rows."""
    fitted = np.array([row[column] for row in case.fitted_rows])
    basis = BSpline(fitted.min() + np.ptp(fitted) / (size - 3) * np.arange(-3, size + 1), np.eye(size), 3)

    def extended(x):
        inside = np.clip(x, fitted.min(), fitted.max())
        return basis(inside) + (x - inside) * basis(inside, nu=1)

    return extended, basis(fitted)


def penalised_spline(simulator, name, columns, size):
    """Its weights are sums of the penalty's eigenvectors, of which the first two are a constant and a line."""
    differences = np.diff(np.eye(size), 2, axis=0)
    penalties, modes = np.linalg.eigh(differences.T @ differences)
    modes *= np.sign(modes[0])
    penalties[:2], modes[:, 0], modes[:, 1] = 0, 1, (np.arange(size) - (size - 1) / 2) / (size - 3)
    bases = [spline_basis(simulator.case, column, size) for column in columns]
    linear, sds, scores = (simulator[f"{it}_{name}"].reshape(simulator.size, -1) for it in ("bs", "sds", "zs"))
    linear, scores, total = iter(linear.T), iter(scores.T), 0
    for chosen in list(np.ndindex(*[size] * len(columns)))[1:]:
        here = math.prod(
            basis(simulator.row[x]) @ modes[:, at] for (basis, _), x, at in zip(bases, columns, chosen, strict=True)
        )
        mean = math.prod(fitted @ modes[:, at] for (_, fitted), at in zip(bases, chosen, strict=True)).mean()
        precision = (penalties[list(chosen)] / sds**2).sum(axis=1) * math.prod(
            modes[:, at] @ modes[:, at] for at in chosen
        )
        total += (here - mean) * (next(linear) if max(chosen) < 2 else next(scores) / np.sqrt(precision))
    return total


class Spline(Term):
    priors = "s_x[6] ~ normal(prev(s_x), 0.5); _basis = bspline(x, 6)"
    text, formula, columns, learns_from_rows = "(_basis - mean(_basis, axis=0)) @ s_x", "s(x, k = 6)", ("x",), True

    def value(self, simulator):
        if self.case.is_formula:
            return penalised_spline(simulator, "x", ["x"], 6)
        basis, fitted = spline_basis(self.case, "x", 6)
        return simulator["s_x"] @ (basis(simulator.row["x"]) - fitted.mean(axis=0))


class SplineByLabel(Term):
    formula, columns, learns_from_rows = "s(x, by = arm, k = 5)", ("x", "arm"), True

    def value(self, simulator):
        return penalised_spline(simulator, f"x_arm_{simulator.row['arm']}", ["x"], 5)


class Surface(Term):
    formula, columns, learns_from_rows = "s(x, spend, k = 4)", ("x", "spend"), True

    def value(self, simulator):
        return penalised_spline(simulator, "x_spend", ["x", "spend"], 4)


class SpectralProcess(Term):
    formula, columns, learns_from_rows = "gp(x, k = 12)", ("x",), True

    def value(self, simulator):
        """The frequencies are those at which (f + 19.2 asinh(f / 1.6)) / 2 pi is a half, one and a half, and so on."""
        grid, fitted = np.linspace(0, 40, 400_001), [row["x"] for row in self.case.fitted_rows]
        frequencies = simulator.once(
            self, lambda: np.interp(np.arange(6) + 0.5, (grid + 19.2 * np.arcsinh(grid / 1.6)) / (2 * np.pi), grid)
        )
        length = simulator["lscale_x"][:, None] / np.ptp(fitted)
        shares = special.softmax(-((length * frequencies) ** 2) / 2 - np.log1p(19.2 / np.hypot(frequencies, 1.6)), 1)
        place = (simulator.row["x"] - (min(fitted) + max(fitted)) / 2) / np.ptp(fitted)
        angles = np.clip(place, -0.5 - 3 * length, 0.5 + 3 * length) * frequencies
        waves = simulator["zgp_x"][:, ::2] * np.cos(angles) + simulator["zgp_x"][:, 1::2] * np.sin(angles)
        return simulator["sdgp_x"] * (np.sqrt(shares) * waves).sum(axis=1)


class Monotonic(Term):
    formula, columns = "mo(rank)", ("rank",)

    def value(self, simulator):
        return simulator["b_mo_rank"] * 2 * simulator["simo_rank"][:, : simulator.row["rank"]].sum(axis=1)


class MeasuredWithError(Term):
    formula, columns, by_row = "me(reading, 0.5)", ("reading",), ("zme_reading",)

    def value(self, simulator):
        mean, variance = simulator["meanme_reading"], simulator["sdme_reading"] ** 2
        precision = 1 / variance + 4
        true = (mean / variance + 4 * simulator.row["reading"]) / precision
        return simulator["b_me_reading"] * (true + simulator.by_row("zme_reading", simulator.normal) / precision**0.5)


def conditioned_process(simulator, length, old_places, old_values, new_places):
    """Draw a Matern 3/2 process of amplitude 0.7 at new places, given its values at the old ones."""
    places, old, repeats = np.append(old_places, new_places), len(old_places), simulator.repeats
    distances = np.sqrt(3) * abs(places[:, None] - places) / length[::repeats, None, None]
    factor = np.linalg.cholesky(0.49 * ((1 + distances) * np.exp(-distances) + 1e-8 * np.eye(len(places))))
    known = np.linalg.solve(factor[:, :old, :old], old_values[::repeats, :, None])
    fresh = simulator.rng.standard_normal((len(factor), len(new_places), repeats))
    values = factor[:, old:, :old] @ known + factor[:, old:, old:] @ fresh
    return values.transpose(0, 2, 1).reshape(simulator.size, -1)


class GaussianProcess(Term):
    priors = 'reach ~ lognormal(0, 0.2); f[len(x)] ~ gp((x - mean(x)) / sd(x), 0.7, reach, kernel="matern32")'
    text, columns, by_row, learns_from_rows = "f", ("x",), ("f",), True

    def value(self, simulator):
        case, row = self.case, simulator.row
        if row.is_fitted:
            return simulator.element("f", row["id"])

        def draw_new():
            old, new = (
                standardised(case, np.array([r["x"] for r in rows])) for rows in (case.fitted_rows, simulator.rows)
            )
            values = np.column_stack([simulator.element("f", fitted["id"]) for fitted in case.fitted_rows])
            return conditioned_process(simulator, simulator["reach"], old, values, new)

        return simulator.once(self, draw_new)[:, [other is row for other in simulator.rows].index(True)]


class ProcessOverLabels(Term):
    priors = 'span ~ lognormal(1, 0.2); by_depth[depth] ~ gp(per(depth, depth), 0.7, span, kernel="matern32")'
    text, columns = "by_depth[depth]", ("depth",)

    def value(self, simulator):
        depth, old = simulator.row["depth"], simulator.posterior.keys["by_depth"]
        if depth in old:
            return simulator.element("by_depth", depth)
        new = sorted({row["depth"] for row in simulator.rows} - set(old))
        values = simulator.once(
            self, lambda: conditioned_process(simulator, simulator["span"], old, simulator["by_depth"], new)
        )
        return values[:, new.index(depth)]


class Doses(Term):
    priors = "clear ~ lognormal(-1, 0.2); blood = ode(-clear * blood, 1, t, t0=0{by}, jump=dose)"
    text, columns = "blood", ("t", "dose")

    def value(self, simulator):
        doses, time = self.history(simulator), simulator.row["t"]
        level = sum(amount * np.exp(-simulator["clear"] * (time - given)) for given, amount in [(0, 1), *doses])
        doses.append((time, simulator.row["dose"]))
        return level


class Growth(Term):
    priors = "speed ~ lognormal(-1, 0.2); grown = ode(speed * grown * (1 - grown), 0.1, t, t0=0{by})"
    text, columns = "grown", ("t",)

    def value(self, simulator):
        return special.expit(simulator["speed"] * simulator.row["t"] + special.logit(0.1))


class RowEffect(Term):
    priors, text, by_row = "noise[len(y)] ~ normal(0, 0.5)", "noise", ("noise",)

    def value(self, simulator):
        return simulator.by_row("noise", lambda: 0.5 * simulator.normal())


class LatentClass(Term):
    priors, text, by_row = "p_class ~ beta(4, 4); class[len(y)] ~ bernoulli(p_class)", "class", ("class",)

    def value(self, simulator):
        return simulator.by_row("class", lambda: simulator.rng.random(simulator.size) < simulator["p_class"])


class GroupClass(Term):
    priors, text, columns = "p_kind ~ beta(4, 4); kind[g] ~ bernoulli(p_kind)", "kind[g]", ("g",)

    def value(self, simulator):
        label = simulator.row["g"]
        return simulator.by_label("kind", label, lambda: simulator.rng.random(simulator.size) < simulator["p_kind"])


class Markov(Term):
    priors = "P[2, 2] ~ dirichlet([[8, 2], [2, 8]]); state[len(y)] ~ markov(P, initial=[0.8, 0.2]{by})"
    text, by_row = "state", ("state",)

    def value(self, simulator):
        states = self.history(simulator)
        chance = simulator["P"][np.arange(simulator.size), states[-1].astype(int), 1] if states else 0.2
        states.append(simulator.by_row("state", lambda: simulator.rng.random(simulator.size) < chance))
        return states[-1]


class LatentSeries(Term):
    text, by_row = "level", ("level", "shock")

    def __init__(self, rng, case):
        super().__init__(rng, case)
        self.priors = (
            "keep ~ beta(16, 4); "
            + [
                "level[len(y)] ~ normal(keep * prev(level{by}), 0.4)",
                "shock[len(y)] ~ normal(0, 0.4); level = keep * prev(level{by}) + shock",
                "shock[len(y)] ~ normal(0, 0.4); level = keep * prev(shock{by}) + shock",
            ][self.variant % 3]
        )

    def value(self, simulator):
        earlier = self.history(simulator)
        carried = simulator["keep"] * earlier[-1] if earlier else 0
        if self.variant % 3 == 0:
            earlier.append(simulator.by_row("level", lambda: carried + 0.4 * simulator.normal()))
            return earlier[-1]
        shock = simulator.by_row("shock", lambda: 0.4 * simulator.normal())
        earlier.append(carried + shock if self.variant % 3 == 1 else shock)
        return carried + shock


class Feedback(Term):
    def __init__(self, rng, case):
        super().__init__(rng, case)
        # Residuals would tie the discrete unknowns of all rows together, and their sum is then refused as too large.
        self._lag, self.takes_residuals = 1 + self.variant % 2, self.variant >= 4 and not case.has_discrete_unknowns
        residual = " - eta" * self.takes_residuals
        self.priors = "phi ~ uniform(0.4, 0.8)"
        self.text = f"phi * prev({case.family.signal_text}{residual}, lag={self._lag}{{by}})"

    def value(self, simulator):
        earlier = self.history(simulator)
        return simulator["phi"] * earlier[-self._lag] if len(earlier) >= self._lag else 0

    def after_outcome(self, simulator):
        row = simulator.row
        self.history(simulator).append(self.case.family.signal(row.values["y"]) - self.takes_residuals * row.eta)


class Autoregression(Feedback):
    def __init__(self, rng, case):
        super().__init__(rng, case)
        self.takes_residuals = True
        arguments = ["when"] * bool(case.calendar) + ["gr = g"] * bool(case.by) + [f"p = {self._lag}"]
        self.formula = f"ar({', '.join(arguments)})"

    def value(self, simulator):
        earlier = self.history(simulator)[::-1][: self._lag]
        self._predicted = sum(simulator[f"ar_{lag}"] * residual for lag, residual in enumerate(earlier, 1))
        return self._predicted

    def after_outcome(self, simulator):
        self.history(simulator).append(simulator.row.values["y"] - simulator.row.eta + self._predicted)


class CarryOver(Term):
    priors = "decay ~ beta(6, 6); stock = spend + decay * prev(stock{by})"
    text, columns = "stock", ("spend",)

    def value(self, simulator):
        stocks = self.history(simulator)
        stocks.append(simulator.row["spend"] + (simulator["decay"] * stocks[-1] if stocks else 0))
        return stocks[-1]


class Trend(Term):
    priors, text = "slope ~ normal(0.05, 0.01)", "slope * row(y{by})"

    def value(self, simulator):
        self.history(simulator).append(None)
        return simulator["slope"] * (len(self.history(simulator)) - 1)


class Mediator(Term):
    priors = "b_m ~ normal(0.5, 0.2); path ~ normal(0.8, 0.2); m ~ normal(path * w, 0.7)"
    text, columns = "b_m * m", ("w", "m")

    def value(self, simulator):
        w = simulator.row.values.get("w", simulator.row.cells.get("w"))
        return simulator["b_m"] * simulator.observe("m", Numbers(stats.norm, simulator["path"] * w, 0.7))


class SecondOutcome(Term):
    """It shares the linear predictor, or nothing but the table."""

    columns = ("v",)

    def __init__(self, rng, case):
        super().__init__(rng, case)
        self.is_shared = self.variant % 2 == 1
        self.priors = f"b_v ~ normal(0, 1); v ~ normal(b_v{' + 0.5 * eta' * self.is_shared}, 1)"

    def after_outcome(self, simulator):
        simulator.observe("v", Numbers(stats.norm, simulator["b_v"] + 0.5 * self.is_shared * simulator.row.eta, 1))


# A model has at most one term of each line, with the chance that the line gives.
CHOICES = [
    (0.7, [Linear]),
    (0.6, [Standardised, Standardised, Spline, GaussianProcess, GaussianProcess]),
    (0.35, [Factor, Flag]),
    (0.3, [Offset, Matrix, UserFunction, Integral]),
    (0.2, [Lookup]),
    (0.55, [GroupIntercept, GroupIntercept, CorrelatedSlopes, GroupPredictor]),
    (0.25, [SecondGroup, SecondGroup, ProcessOverLabels]),
    (0.15, [Doses, Doses, Growth]),
    (0.25, [RowEffect, LatentClass, GroupClass]),
    (0.15, [Mediator]),
    (0.15, [SecondOutcome]),
]
# Terms that only a formula has. The smooth ones take the place of any other term of their column.
FORMULA_CHOICES = [(0.35, [SplineByLabel, Surface, SpectralProcess]), (0.3, [Monotonic]), (0.25, [MeasuredWithError])]
SERIES_CHOICES = [(0.55, [Feedback]), (0.4, [LatentSeries, LatentSeries, Markov]), (0.35, [CarryOver, Trend])]
