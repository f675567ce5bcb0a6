"""The one error that means "the request is at fault"."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

# What other tools call things.
_USUALLY_MEANS = {
    "tune": ("warmup",),
    "burnin": ("warmup",),
    "burn_in": ("warmup",),
    "iter": ("draws",),
    "samples": ("draws",),
    "num_samples": ("draws",),
    "adapt_delta": ("target_accept",),
    "init": ("start",),
    "timeout": ("max_seconds",),
    "sampler": ("method",),
    "failures": ("trials",),
    "ln": ("log",),
    "sigmoid": ("inv_logit",),
    "expit": ("inv_logit",),
    "std": ("sd", "sigma"),
    "sd": ("sigma",),
    "scale": ("sigma",),
    "mean": ("mu",),
    "loc": ("mu",),
    "gaussian": ("normal",),
    "t": ("student_t",),
    "mvnormal": ("multi_normal",),
}


class Place(NamedTuple):
    """A position in a model's text, counted from 1."""

    line: int
    column: int


class InputError(Exception):
    """A fault in the request. `message` names the cause and the fix; `pointer` is a JSON pointer into the body."""

    def __init__(self, message: str, *, pointer: str = "", place: Place | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.pointer = pointer
        self.place = place

    def __str__(self) -> str:
        if self.place is None:
            return self.message
        return f"Line {self.place.line}, column {self.place.column}: {self.message}"


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Give a place in the model to errors that have none yet."""
    try:
        yield
    except InputError as error:
        error.place = error.place or place
        error.pointer = error.pointer or "/model"
        raise


def pointer_to(*keys: str | int) -> str:
    """The RFC 6901 pointer to a nested key."""
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.65) -> str | None:
    """The known name most like `name`, ignoring letter case."""
    by_folded = {candidate.casefold()[:100]: candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold()[:100], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name; empty if none is near."""
    known = list(known)
    match = next((usual for usual in _USUALLY_MEANS.get(name, ()) if usual in known), None) or nearest(name, known)
    return f" Did you mean `{match}`?" if match else ""


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:3])
    return shown + (f" and {len(names) - 3} more" if len(names) > 3 else "")
