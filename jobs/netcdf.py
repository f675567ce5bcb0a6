"""Draws as a NetCDF-4 file that ArviZ opens.

NetCDF-4 is HDF5 with dimension scales. Writing those with h5py takes a seventh of h5netcdf's time, which would be
most of a small job. NetCDF restricts names and cannot hold every label, so a manifest keeps the exact ones.
"""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from bayesd import __version__
from bayesd.core.draws import Axis, Draws, Variable
from jobs import FORMAT_VERSION, READABLE_FORMATS
from jobs.damage import decoding

_SAMPLE_DIMENSIONS = ("chain", "draw")
_FORBIDDEN_IN_NAMES = re.compile(r"[/\x00-\x1f\x7f]|^\W|\s$")
_MAX_NAME_CHARACTERS = 60  # NetCDF allows 256 bytes
_VALUES_AT_ONCE = 1 << 18


class Series:
    """A variable's draws, in memory or in a file, thinned and read a slab at a time."""

    def __init__(self, axes: tuple[Axis, ...], values: np.ndarray | h5py.Dataset, thin: int = 1) -> None:
        self.axes, self._values, self.thin = axes, values, thin
        chains, draws, *rest = values.shape
        self.shape: tuple[int, ...] = (chains, len(range(0, draws, thin)), *rest)
        self.dtype = np.dtype(bool) if isinstance(values, h5py.Dataset) and "dtype" in values.attrs else values.dtype
        self.span = thin * math.prod(rest)  # values read for each draw that is kept

    def whole(self) -> np.ndarray:
        return self._values[()][:, :: self.thin]

    def slab(self, chain: int, start: int, count: int) -> np.ndarray:
        # HDF5 would read a strided selection value by value.
        return self._values[chain, start * self.thin : (start + count - 1) * self.thin + 1][:: self.thin]

    def slabs(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """All slabs, each with the index of its chain and of its first draw."""
        step = max(1, _VALUES_AT_ONCE // max(self.span, 1))
        for chain in range(self.shape[0]):
            for start in range(0, self.shape[1], step):
                yield chain, start, self.slab(chain, start, step)


class Constant(NamedTuple):
    """A variable that has no draws."""

    axes: tuple[Axis, ...]
    values: np.ndarray


Group = Mapping[str, Series | Constant]


def write_netcdf(draws: Draws, target: BinaryIO) -> None:
    _write_groups(target, _groups_of(draws))


def to_netcdf(draws: Draws) -> BinaryIO:
    """A temporary file, open at its start."""
    return _temporary_file(**_groups_of(draws))


def _groups_of(draws: Draws) -> dict[str, Group]:
    return {
        "posterior": {name: Series(variable.axes, variable.values) for name, variable in draws.variables.items()},
        "sample_stats": {name: Series((), values) for name, values in draws.statistics.items()},
    }


def _temporary_file(**groups: Group) -> BinaryIO:
    """Write the groups to a temporary file. It has no name, so a killed process leaves nothing behind."""
    with ExitStack() as on_failure:
        target = on_failure.enter_context(tempfile.TemporaryFile())
        _write_groups(target, groups)
        target.seek(0)
        on_failure.pop_all()
    return target


def _write_groups(target: BinaryIO, groups: Mapping[str, Group]) -> None:
    with h5py.File(target, "w", libver=("v108", "v108"), track_order=True) as file:
        file.attrs["bayesd_format"] = FORMAT_VERSION
        for title, variables in groups.items():
            _write_group(file, title, variables)


class StoredDraws:
    """Reads only what is asked for. `axes` lists the variables, in model order."""

    def __init__(self, source: BinaryIO) -> None:
        with decoding("job"):
            self._file = h5py.File(source, "r")
            if self._file.attrs["bayesd_format"] not in READABLE_FORMATS:
                raise ValueError(f"the draws are not in a storage format up to {FORMAT_VERSION}")
            self._variables = _read_manifest(self._file["posterior"])
            self._statistics = _read_manifest(self._file["sample_stats"])
        self.axes = {name: axes for name, (_, axes) in self._variables.items()}

    @decoding("job")
    def read(self) -> Draws:
        variables = {name: Variable(axes, _read_values(dataset)) for name, (dataset, axes) in self._variables.items()}
        return Draws(variables, {name: _read_values(dataset) for name, (dataset, _) in self._statistics.items()})

    def series(self, names: Iterable[str], thin: int) -> dict[str, Series]:
        return {name: Series(self.axes[name], self._variables[name][0], thin) for name in names}

    def extract(self, names: Iterable[str], thin: int, **more_groups: Group) -> BinaryIO:
        """A temporary NetCDF file of these variables, open at its start."""
        thinned = {name: Series((), dataset, thin) for name, (dataset, _) in self._statistics.items()}
        return _temporary_file(posterior=self.series(names, thin), sample_stats=thinned, **more_groups)

    def close(self) -> None:
        self._file.close()


def _write_group(file: h5py.File, title: str, variables: Group) -> None:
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
        sizes = zip(_SAMPLE_DIMENSIONS, variable.shape if isinstance(variable, Series) else (), strict=False)
        dimensions = [scale(dimension, Axis(size), reserved=True) for dimension, size in sizes]
        for position, axis in enumerate(variable.axes):
            # xarray cannot use one dimension twice in a variable.
            axis_name = axis.name if axis not in variable.axes[:position] else None
            dimensions.append(scale(axis_name or f"{name}_dim_{position}", axis))
        dataset = _write_values(group, stored_names[name], variable)
        for position, dimension in enumerate(dimensions):
            h5py.h5ds.attach_scale(dataset.id, dimension.id, position)

    group.attrs["bayesd_manifest"] = json.dumps(
        [
            {
                "name": name,
                "stored_as": stored_names[name],
                "axes": [{"size": axis.size, "name": axis.name, "labels": axis.labels} for axis in variable.axes],
            }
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


def _write_values(group: h5py.Group, name: str, series: Series | Constant) -> h5py.Dataset:
    if isinstance(series, Constant):
        return group.create_dataset(name, data=series.values)
    is_flag = series.dtype == bool
    dtype = np.int8 if is_flag else series.dtype
    if math.prod(series.shape) * series.thin <= _VALUES_AT_ONCE:  # each write has a fixed cost
        dataset = group.create_dataset(name, data=series.whole().astype(dtype, order="C", copy=False))
    else:
        dataset = group.create_dataset(name, series.shape, dtype)
        for chain, start, slab in series.slabs():
            dataset[chain, start : start + len(slab)] = np.ascontiguousarray(slab, dtype)
    if is_flag:
        # NetCDF has no booleans; this is xarray's convention for them.
        dataset.attrs["dtype"] = "bool"
    return dataset


def _read_values(dataset: h5py.Dataset) -> np.ndarray:
    values: np.ndarray = dataset[()]
    return values.astype(bool) if dataset.attrs.get("dtype") == "bool" else values


def _coordinates(axis: Axis) -> np.ndarray:
    if axis.labels is None:
        return np.arange(axis.size)
    if (numbers := axis.numbers) is not None:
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
