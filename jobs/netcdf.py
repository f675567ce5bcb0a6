"""Draws as a NetCDF-4 file that ArviZ opens.

NetCDF-4 is HDF5 with dimension scales. Writing those with h5py takes a seventh of h5netcdf's time, which would be
most of a small job. NetCDF restricts names and cannot hold every label, so a manifest keeps the exact ones.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable
from typing import BinaryIO

import h5py
import numpy as np

from bayesd import __version__
from bayesd.draws import Axis, Draws, Variable
from jobs import FORMAT_VERSION

_SAMPLE_DIMENSIONS = ("chain", "draw")
_FORBIDDEN_IN_NAMES = re.compile(r"[/\x00-\x1f\x7f]|^\W|\s$")
_MAX_NAME_CHARACTERS = 60  # NetCDF allows 256 bytes


def to_netcdf(draws: Draws) -> bytes:
    statistics = {name: Variable((), values) for name, values in draws.statistics.items()}
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v108", "v108"), track_order=True) as file:
        file.attrs["bayesd_format"] = FORMAT_VERSION
        _write_group(file, "posterior", draws.variables)
        _write_group(file, "sample_stats", statistics)
    return buffer.getvalue()


class StoredDraws:
    """Reads only what is asked for. `axes` lists the variables, in model order."""

    def __init__(self, source: BinaryIO) -> None:
        self._file = h5py.File(source, "r")
        if self._file.attrs["bayesd_format"] != FORMAT_VERSION:
            raise ValueError(f"the draws are not in storage format {FORMAT_VERSION}")
        self._variables = _read_manifest(self._file["posterior"])
        self.axes = {name: axes for name, (_, axes) in self._variables.items()}

    def read(self, names: Iterable[str] | None = None, thin: int = 1) -> Draws:
        variables = {}
        for name in self.axes if names is None else names:
            dataset, axes = self._variables[name]
            variables[name] = Variable(axes, _read_values(dataset, thin))
        statistics = _read_manifest(self._file["sample_stats"])
        return Draws(variables, {name: _read_values(dataset, thin) for name, (dataset, _) in statistics.items()})

    def close(self) -> None:
        self._file.close()


def _write_group(file: h5py.File, title: str, variables: dict[str, Variable]) -> None:
    group = file.create_group(title, track_order=True)
    group.attrs["inference_library"] = "bayesd"
    group.attrs["inference_library_version"] = __version__
    # Variables and dimensions share one namespace. Names that are valid as they stand choose first.
    taken = set(_SAMPLE_DIMENSIONS)
    stored_names = {name: _claim(name, taken) for name in sorted(variables, key=lambda name: _valid(name) != name)}
    scales: dict[tuple[str, Axis], h5py.Dataset] = {}

    def scale(name: str, axis: Axis, *, reserved: bool = False) -> h5py.Dataset:
        if (name, axis) not in scales:
            stored_name = name if reserved else _claim(name, taken)
            scales[name, axis] = group.create_dataset(stored_name, data=_coordinates(axis))
            scales[name, axis].make_scale(stored_name)
        return scales[name, axis]

    for name, variable in variables.items():
        sizes = zip(_SAMPLE_DIMENSIONS, variable.values.shape, strict=False)
        dimensions = [scale(dimension, Axis(size), reserved=True) for dimension, size in sizes]
        for position, axis in enumerate(variable.axes):
            # xarray cannot use one dimension twice in a variable.
            own_name = axis.name if axis not in variable.axes[:position] else None
            dimensions.append(scale(own_name or f"{name}_dim_{position}", axis))
        dataset = _write_values(group, stored_names[name], variable.values)
        for position, dimension in enumerate(dimensions):
            h5py.h5ds.attach_scale(dataset.id, dimension.id, position)

    group.attrs["bayesd_manifest"] = json.dumps(
        [
            {"name": name, "stored_as": stored_names[name], "axes": [vars(axis) for axis in variable.axes]}
            for name, variable in variables.items()
        ]
    )


def _read_manifest(group: h5py.Group) -> dict[str, tuple[h5py.Dataset, tuple[Axis, ...]]]:
    variables = {}
    for entry in json.loads(group.attrs["bayesd_manifest"]):
        axes = tuple(
            Axis(axis["size"], axis["name"], None if axis["labels"] is None else tuple(axis["labels"]))
            for axis in entry["axes"]
        )
        variables[entry["name"]] = group[entry["stored_as"]], axes
    return variables


def _write_values(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype != bool:
        return group.create_dataset(name, data=values)
    # NetCDF has no booleans; this is xarray's convention for them.
    dataset = group.create_dataset(name, data=values.astype(np.int8))
    dataset.attrs["dtype"] = "bool"
    return dataset


def _read_values(dataset: h5py.Dataset, thin: int) -> np.ndarray:
    values: np.ndarray = dataset[:, ::thin]
    return values.astype(bool) if dataset.attrs.get("dtype") == "bool" else values


def _coordinates(axis: Axis) -> np.ndarray:
    if axis.labels is None:
        return np.arange(axis.size)
    if not any(isinstance(label, str) for label in axis.labels):
        numbers = np.array(axis.labels)
        if numbers.dtype.kind in "if":
            return numbers
    return np.array([str(label).replace("\0", "\ufffd") for label in axis.labels], dtype=h5py.string_dtype())


def _valid(name: str) -> str:
    return _FORBIDDEN_IN_NAMES.sub("_", name[:_MAX_NAME_CHARACTERS]) or "_"


def _claim(name: str, taken: set[str]) -> str:
    """A valid NetCDF name like `name` that is not yet taken."""
    candidate = stem = _valid(name)
    number = 0
    while candidate in taken:
        number += 1
        candidate = f"{stem}_{number}"
    taken.add(candidate)
    return candidate
