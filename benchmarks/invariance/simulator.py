"""Simulates a generated model row by row, given its posterior draws. It uses NumPy and SciPy, and nothing of bayesd."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Posterior:
    """Each variable is (draw, ...). `keys` has the labels, or the ids of the rows, along its next axis."""

    values: dict[str, np.ndarray]
    keys: dict[str, list]

    @property
    def size(self):
        return len(next(iter(self.values.values())))


@dataclass
class SimulatedRow:
    """By observed name: its distribution, its value for other statements, and a replicate."""

    cells: dict[str, Any]
    eta: Any = None
    distributions: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    replicates: dict = field(default_factory=dict)

    def __getitem__(self, column):
        return self.cells[column]

    @property
    def is_fitted(self):
        return "id" in self.cells


class Simulator:
    """Every array has `repeats` neighbouring values for each posterior draw.

    The observed names in `resimulated` are simulated even where they are known. With `is_typical`, the effects of a
    new group are at their centre.
    """

    def __init__(self, case, posterior, repeats, rng, *, resimulated=(), is_typical=False):
        self.case, self.rng, self.size = case, rng, posterior.size * repeats
        self.repeats, self.posterior = repeats, posterior
        self._resimulated, self._is_typical = resimulated, is_typical
        self._draws = {name: np.repeat(values, repeats, axis=0) for name, values in posterior.values.items()}
        self._new_effects, self._histories = {}, {}
        self.rows, self.row = [], None  # all that it is running over, and the one at hand

    def __getitem__(self, name):
        return self._draws[name]

    def normal(self):
        return self.rng.standard_normal(self.size)

    def group_normal(self):
        return self.normal() * (not self._is_typical)

    def element(self, name, key):
        return self[name][:, self.posterior.keys[name].index(key)]

    def by_label(self, name, label, draw_new):
        if label in self.posterior.keys[name]:
            return self.element(name, label)
        return self.once((name, label), draw_new)

    def once(self, key, draw):
        if key not in self._new_effects:
            self._new_effects[key] = draw()
        return self._new_effects[key]

    def by_row(self, name, draw_new):
        return self.element(name, self.row["id"]) if self.row.is_fitted else draw_new()

    def fitted_column(self, name):
        """Give (draw, row), with the imputed values."""
        cells = (self.element(name, row["id"]) if row[name] is None else row[name] for row in self.case.fitted_rows)
        return np.column_stack([np.broadcast_to(cell, self.size) for cell in cells])

    def history(self, name, by):
        """Give the list in which a term keeps its values in the earlier rows of this row's series."""
        return self._histories.setdefault((name, by and self.row[by]), [])

    def restart(self):
        self._histories = {}

    def observe(self, name, distribution):
        """Give the value that other statements see."""
        row, known = self.row, self.row.cells.get(name)
        row.distributions[name] = distribution
        if name in self._resimulated or (known is None and not row.is_fitted):
            row.values[name] = self.replicate(row, name)
        elif known is None:
            row.values[name] = self.element(name, row["id"]) if name in self.posterior.keys else None
        else:
            row.values[name] = np.full(self.size, distribution.code(known), float)
        return row.values[name]

    def replicate(self, row, name):
        if name not in row.replicates:
            row.replicates[name] = row.distributions[name].draw(self.rng, self.size)
        return row.replicates[name]

    def run(self, rows):
        """Go on with these rows, which are in order of time."""
        case, self.rows = self.case, [SimulatedRow(cells) for cells in rows]
        for row in self.rows:
            self.row = row
            row.eta = np.zeros(self.size) + sum(term.value(self) for term in case.terms)
            self.observe("y", case.family.distribution(self, row.eta))
            for term in case.terms:
                term.after_outcome(self)
        return self.rows
