"""Saves the state of a long computation as JSON and plain arrays in one NumPy archive. Nothing is pickled.

A checkpoint is read only by the version of the code that wrote it. Any other version starts the computation again.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from bayesd.execution.runtime import Checkpoints

FORMAT = 1
_CLASSES: dict[str, Any] = {f"builtins.{kind.__name__}": kind for kind in (tuple, list, frozenset)}
_Class = TypeVar("_Class", bound=type)

# Objects that are rebuilt after a restart, such as a compiled model. Saved states refer to them by these names.
Shared = Mapping[str, object]


def savable(kind: _Class) -> _Class:
    """Allow instances in a checkpoint.

    They are saved by their attributes, or by their `to_save` and `restore` methods.
    """
    _CLASSES[f"{kind.__module__}.{kind.__name__}"] = kind
    return kind


def _encoded(value: Any, names: Mapping[int, str]) -> Any:
    if id(value) in names:
        return {"shared": names[id(value)]}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str, np.ndarray):
        return value
    if isinstance(value, np.random.Generator):
        seeds: Any = value.bit_generator.seed_seq
        return {"generator": _encoded([value.bit_generator.state, seeds.state], names)}
    if isinstance(value, dict):
        return {"pairs": [[key, _encoded(item, names)] for key, item in value.items()]}
    name = f"{type(value).__module__}.{type(value).__name__}"
    assert _CLASSES.get(name) is type(value), f"{name} is not savable"
    if isinstance(value, tuple | list | frozenset):
        return {"class": name, "items": [_encoded(item, names) for item in value]}
    return {"class": name, "fields": _encoded(value.to_save() if hasattr(value, "to_save") else vars(value), names)}


def _decoded(tree: Any, shared: Shared) -> Any:
    match tree:
        case {"shared": name}:
            return shared[name]
        case {"pairs": pairs}:
            return {key: _decoded(item, shared) for key, item in pairs}
        case {"generator": states}:
            state, seeds = _decoded(states, shared)
            rng = np.random.default_rng(np.random.SeedSequence(**seeds))
            rng.bit_generator.state = state
            return rng
        case {"class": name, "items": items}:
            return getattr(_CLASSES[name], "_make", _CLASSES[name])(_decoded(item, shared) for item in items)
        case {"class": name, "fields": fields}:
            value = object.__new__(_CLASSES[name])
            getattr(value, "restore", vars(value).update)(_decoded(fields, shared))
            return value
    return tree


@cache
def code_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class Journal:
    """The named states of a computation.

    Those read from the last checkpoint are kept until the computation recalls them.
    """

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self._earlier: dict[str, Any] = {}
        self._kept: dict[str, tuple[Callable[[], Any], Shared]] = {}
        if (file := checkpoints.open()) is not None:
            try:
                with file:
                    self._earlier = _read(file)
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                self._earlier = {}  # a damaged checkpoint costs only time

    def recall(self, name: str, shared: Shared | None = None) -> Any:
        """The state that the last checkpoint holds under this name, or None."""
        return _decoded(self._earlier.pop(name, None), shared or {})

    def keep(self, name: str, state: Callable[[], Any], shared: Shared | None = None) -> None:
        """Register a state. `state` is called at each checkpoint, while nothing else runs."""
        self._kept[name] = (state, shared or {})

    def save(self) -> None:
        states = self._earlier | {
            name: _encoded(state(), {id(instance): key for key, instance in shared.items()})
            for name, (state, shared) in self._kept.items()
        }
        self.checkpoints.save(lambda file: _write(states, file))


def _write(states: dict[str, Any], file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = array
        return {"array": name}

    text = json.dumps(states, default=set_aside)
    np.savez(file, format=FORMAT, code=code_digest(), states=np.frombuffer(text.encode(), np.uint8), **arrays)


def _read(file: IO[bytes]) -> dict[str, Any]:
    with np.load(file, allow_pickle=False) as archive:
        if archive["format"] != FORMAT or archive["code"] != code_digest():
            return {}
        states: dict[str, Any] = json.loads(
            archive["states"].tobytes(), object_hook=lambda tree: archive[tree["array"]] if "array" in tree else tree
        )
        return states
