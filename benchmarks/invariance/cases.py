"""Generates a model with its rows, and further rows to predict. It uses nothing of bayesd."""

import numpy as np
import pandas as pd

from benchmarks.invariance import terms
from benchmarks.invariance.families import FAMILIES

_STEPS = 40
CALENDARS = [
    *(
        list(pd.date_range("2023-10-27", periods=_STEPS, freq=frequency).strftime("%Y-%m-%d"))
        for frequency in ("D", "W", "B", "MS", "ME", "QE", "YS")
    ),
    [str((pd.Timestamp("2022-03-30") + pd.DateOffset(months=step)).date()) for step in range(_STEPS)],
    [time.isoformat() for time in pd.date_range("2024-02-28 20:00", periods=_STEPS, freq="h")],
    list(range(1990, 1990 + _STEPS)),
    [step / 4 for step in range(_STEPS)],
]
# The last two labels of each are kept for new rows.
_GROUP_LABELS = [["a", "B", "c", "D", "bb", "A0"], [7, 10, 30, 4, 5, 99], [2**60 + k for k in (1, 2, 4, 7, 3, 0)]]
_SECOND_LABELS = ["north", "south", "west", "east"]
_FITTED_GROUPS = 4


class Case:
    """`rows` are in order of time. Those that the fit uses have an `id`, as does an absent step, which is not sent."""

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng([seed, 0])
        self.is_formula = rng.random() < 0.2
        self.is_series = not self.is_formula and rng.random() < 0.5
        self.by = "g" if rng.random() < 0.5 else None
        self.family = _chosen(rng, [kind for kind in FAMILIES if kind.formula_family or not self.is_formula])(rng)
        if self.is_formula and rng.random() < 0.2:
            self.is_series, self.family = True, FAMILIES[0](rng)
        self.has_weights = np.random.default_rng([seed, 3]).random() < 0.15
        self.missing = _chosen(rng, ["error", "error", "impute", "error" if self.is_series else "drop"])
        self.calendar = _chosen(rng, CALENDARS) if self.is_series and rng.random() < 0.75 else None
        kinds = self._kinds_of_terms(rng)
        if terms.Doses in kinds and self.missing == "drop":  # dropping a row would lose its dose
            self.missing = "error"
        self.imputes_w = self.missing == "impute" and terms.Linear in kinds and rng.random() < 0.6
        self.has_discrete_unknowns = not {terms.LatentClass, terms.GroupClass, terms.Markov}.isdisjoint(kinds)
        self.terms = [kind(rng, self) for kind in kinds]
        self.is_masked = not (self.is_formula or self.has(terms.Feedback)) and rng.random() < 0.15
        self.has_share = not self.is_formula and rng.random() < 0.25
        self.labels = _chosen(rng, _GROUP_LABELS)
        self._sizes = dict(zip(self.labels, rng.uniform(-1, 1, len(self.labels)).tolist(), strict=True))
        self.columns = self._columns()
        self.rows = self._rows(rng)
        self._remove_values(rng)
        # A lookup table may happen to be as long as the rows, or as a part or a multiple of them.
        count = len(self.sent_rows)
        self.constants = {"power": 2} if self.has(terms.UserFunction) else {}
        if self.has(terms.Lookup):
            self.constants["price"] = rng.uniform(
                -1, 1, _chosen(rng, [5, count, count, 2 * count, count // 2])
            ).tolist()

    def _kinds_of_terms(self, rng):
        def some(choices):
            return [_chosen(rng, kinds) for chance, kinds in choices if rng.random() < chance]

        kinds = [terms.Intercept, *some(terms.CHOICES)]
        if self.is_formula:
            kinds = [kind for kind in kinds if kind.formula or issubclass(kind, terms.GroupIntercept)]
            special = some(terms.FORMULA_CHOICES) + [terms.Autoregression] * self.is_series
            has_smooth = any("x" in kind.columns for kind in special)
            kinds = [kind for kind in kinds if not (has_smooth and "x" in kind.columns)] + special
        elif self.is_series:
            if rng.random() < 0.25:  # a step can be absent only if no predictor varies within the series
                kinds = [kind for kind in kinds if set(kind.columns) <= {"g", "size", "v"}]
            kinds += some(terms.SERIES_CHOICES) or [terms.Feedback]
        return kinds if set(kinds) - {terms.Intercept, terms.SecondOutcome} else [*kinds, terms.Linear]

    def _columns(self):
        needed = [column for term in self.terms for column in term.columns]
        needed += ["g"] * bool(self.by and (self.is_series or "t" in needed)) + ["when"] * bool(self.calendar)
        needed += ["seen"] * self.is_masked + ["people"] * (self.has_share or self.has_weights)
        return list(dict.fromkeys([*needed, *self.family.cells(np.random.default_rng(0))]))

    def has(self, kind):
        return any(isinstance(term, kind) for term in self.terms)

    def _row(self, rng, group, step, *, is_new=False):
        return self.family.cells(rng) | {
            **{name: float(rng.normal()) for name in ("w", "m", "v")},
            **{name: float(rng.uniform(-1.5, 1.5)) for name in ("x", "q")},
            "X": rng.normal(size=2).tolist(),
            "arm": _chosen(rng, ["old", "new"]),
            "flag": bool(rng.integers(2)),
            "exposure": float(rng.uniform(0.5, 2)),
            "item": int(rng.integers(5)),
            "g": group,
            "size": self._sizes[group],
            "h": _chosen(rng, _SECOND_LABELS[: 3 + is_new]),
            "depth": int(rng.integers(4 + 3 * is_new)),
            "t": 0.5 * step + 0.25,
            "dose": _chosen(rng, [0, 0, 0.5]),
            "spend": float(rng.uniform(0, 0.6)),
            "seen": int(rng.random() < 0.75),
            "people": int(rng.integers(1, 9)),
            "when": self.calendar and self.calendar[step],
            "step": step,
            "rank": step % 3,
            "reading": float(np.sin(7 * step + self._sizes[group]) * 2),
        }

    def _rows(self, rng):
        groups = self.labels[:_FITTED_GROUPS]
        if self.by:
            starts, lengths = rng.integers(3, size=len(groups)), rng.integers(6, 8, size=len(groups))
            spans = zip(groups, starts.tolist(), lengths.tolist(), strict=True)
            places = [(group, start + step) for group, start, length in spans for step in range(length)]
            places.sort(key=lambda place: place[1])
        else:
            places = [(groups[step % len(groups)], step) for step in range(rng.integers(20, 27))]
        return [self._row(rng, group, step) | {"id": at} for at, (group, step) in enumerate(places)]

    def _remove_values(self, rng):
        self.absent_rows = []
        if self.missing == "error":
            return
        names = ["y"] * (self.missing == "drop" or self._can_impute_y) + ["m"] * self.has(terms.Mediator)
        names += ["w"] * (self.imputes_w or (self.missing == "drop" and "w" in self.columns))
        names += ["g"] * (self.missing == "drop" and "g" in self.columns)
        for name in names:
            for at in rng.choice(len(self.rows), rng.integers(1, 3), replace=False):
                self.rows[at][name] = None
                if self.missing == "drop":
                    self.rows[at]["v"] = None  # or an outcome that shares no column would keep the row
                    self.rows[at].pop("id", None)
                elif name == "y":
                    self.rows[at] |= {"alive": 0, "seen": 1}
        known_when_absent = {"y", "when", "m", "v", *["w"] * self.imputes_w, *["g", "size"] * bool(self.by)}
        if self.calendar and self._can_impute_y and known_when_absent.issuperset(self.columns):
            self.absent_rows = [self.rows[len(self.rows) // 2]]
            self.absent_rows[0] |= dict.fromkeys(["y", "w", "m", "v"])

    @property
    def _can_impute_y(self):
        """A count that later rows use has too many values to sum over."""
        return self.family.can_be_missing and (self.family.can_feed_missing_values or not self.has(terms.Feedback))

    @property
    def fitted_rows(self):
        return [row for row in self.rows if "id" in row]

    @property
    def sent_rows(self):
        return [row for row in self.rows if row not in self.absent_rows]

    @property
    def observed(self):
        """The columns that have a `~` statement, and whose predictions are answered."""
        others = {"w": self.imputes_w and not self.is_formula, "m": "m" in self.columns, "v": "v" in self.columns}
        return ["y", *(name for name, is_observed in others.items() if is_observed)]

    @property
    def has_latent_series(self):
        """An unknown for each row is one too, if residuals carry it to later rows."""
        carries_effects = any(getattr(term, "takes_residuals", False) for term in self.terms) and self.has(
            (terms.RowEffect, terms.MeasuredWithError)
        )
        return carries_effects or self.has((terms.LatentSeries, terms.Markov))

    @property
    def has_ordered_rows(self):
        return self.is_series or self.has(terms.Doses)

    def new_rows(self, rng, *, groups=None):
        """Give three further steps of two series, one of which may be new, in order of time."""
        groups = groups or [self.labels[rng.integers(_FITTED_GROUPS)], _chosen(rng, self.labels[-3:])]
        if not self.by:
            places = [(_chosen(rng, groups), self.rows[-1]["step"] + step) for step in range(1, 5)]
        else:
            ends = {row["g"]: row["step"] for row in self.rows}
            places = [(group, ends.get(group, 9) + step) for step in (1, 2, 3) for group in dict.fromkeys(groups)]
        rows = [self._row(rng, group, step, is_new=True) for group, step in places]
        rows[-1]["seen"] = 1
        return rows

    @property
    def statements(self):
        """Give the fields of a request that describe the model."""
        options = {"missing": self.missing}
        if self.calendar and not isinstance(self.calendar[0], str):
            options["time"] = "when"
        if self.is_formula:
            weights = f" {'+' if self.family.addition else '|'} weights(people / 4)" * self.has_weights
            formula = f"y{self.family.addition}{weights} ~ {' + '.join(term.formula for term in self.terms)}"
            return options | {"formula": formula, "family": self.family.formula_family}
        rows = "[seen == 1]" * self.is_masked
        likelihood = f"weighted({self.family.text}, people{rows} / 4)" if self.has_weights else self.family.text
        lines = [
            *(part.priors for part in (*self.terms, self.family) if part.priors),
            "eta = " + " + ".join(term.text for term in self.terms),
            f"{self.family.observed}{rows} ~ {likelihood}",
            *["share = sum(people * eta) / sum(people)"] * self.has_share,
        ]
        by = f", by={self.by}" if self.by and "g" in self.columns else ""
        return options | {"model": "\n".join(lines).format(by=by, y=self.family.observed, rows=rows)}

    @property
    def features(self):
        flags = {
            "formula": self.is_formula,
            "panel": self.is_series and self.by,
            "time column": self.calendar,
            "absent step": self.absent_rows,
            "weights": self.has_weights,
            "mask": self.is_masked,
            "post-stratification": self.has_share,
            f"missing: {self.missing}": self.missing != "error",
        }
        parts = [type(part).__name__ for part in (*self.terms[1:], self.family)]
        return parts + [name for name, is_present in flags.items() if is_present]


def _chosen(rng, options):
    return options[rng.integers(len(options))]
