"""Which arrays lie side by side in rows, as evaluating a model shows it."""

from collections.abc import Iterable
from enum import Enum, auto

from bayesd.core.draws import Axis
from bayesd.core.errors import Place

Sources = frozenset[str]


class RowRule(Enum):
    """How a function treats the elements along an axis."""

    EACH = auto()  # one at a time
    SUMMARISES = auto()  # as a sample, to describe: in a prediction, the fitted description stays
    SUMS = auto()  # all together, in any order
    NORMALISES = auto()  # each beside a sum of all
    ACCUMULATES = auto()  # each with those before it
    MIXES = auto()  # each with all others, in their order
    GROUPS = auto()  # one for each label


REDUCTIONS = (RowRule.SUMMARISES, RowRule.SUMS)


class Alignment:
    """A source is a data column or an axis of a parameter. Sources that meet element by element share their rows."""

    def __init__(self) -> None:
        self._groups: dict[str, Sources] = {}
        self.observed: set[str] = set()
        self.categories: set[str] = set()  # observed, but as the shares or counts of one observation
        self.dependent: dict[str, tuple[Place, str]] = {}  # where and how their rows depend on each other
        self.ordered: dict[str, Place] = {}  # where each of their rows is taken after those before it
        self.steps: dict[str, Place] = {}  # columns whose labels are taken in order, so that none can be left out

    def align(self, axes: Iterable[Axis]) -> None:
        sources = Sources().union(*(axis.sources for axis in axes))
        if len(sources) > 1 and not sources <= self._groups.get(next(iter(sources)), Sources()):
            group = self.beside(sources)
            self._groups.update(dict.fromkeys(group, group))

    def beside(self, sources: Iterable[str]) -> Sources:
        """These sources, and all that share their rows."""
        return Sources().union(*(self._groups.get(source, (source,)) for source in sources))

    @property
    def in_rows(self) -> Sources:
        """The sources that run over observed rows, or over those of a series."""
        return self.beside(self.observed | self.ordered.keys()) - self.beside(self.categories)

    def note_dependence(self, axes: Iterable[Axis], place: Place, how: str) -> None:
        self.dependent.update({source: (place, how) for axis in axes for source in axis.sources})
