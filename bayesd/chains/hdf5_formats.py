"""Chains in HDF5 files: the NetCDF files of ArviZ, and the backend of emcee."""

import io
import itertools
from typing import Any

import h5py
import numpy as np

from bayesd.chains.chain import Chain, check_size, variables_of
from bayesd.core.draws import Axis, Label, Variable
from bayesd.core.errors import InputError


def _member(group: h5py.Group, name: str) -> Any:
    """A link, a virtual dataset or external storage could read another file of this machine, so none is followed."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        return None
    member = group[name]
    if isinstance(member, h5py.Dataset):
        if member.is_virtual or member.external:
            raise InputError(f"`{name[:100]}` is stored in another file. Save the chains in one.")
        check_size(max(member.size, int(np.prod(member.chunks or 1))) * max(member.dtype.itemsize // 8, 1))
    return member


def _axis(group: h5py.Group, dataset: h5py.Dataset, position: int) -> Axis:
    size, scales = dataset.shape[position], dataset.dims[position]
    name = (scales[0].name or "").rpartition("/")[2] if len(scales) else ""
    coordinates: Any = _member(group, name) if name else None
    is_given = isinstance(coordinates, h5py.Dataset) and b"not a netCDF variable" not in np.bytes_(
        coordinates.attrs.get("NAME", b"")
    )
    if not is_given or coordinates.shape != (size,):
        return Axis(size)
    labels: list[Label] = [
        it.decode(errors="replace") if isinstance(it, bytes) else it for it in coordinates[()].tolist()
    ]
    is_usable = all(isinstance(it, str | int | float) for it in labels) and len(set(labels)) == size
    return Axis(size, name, tuple(labels)) if is_usable and labels != list(range(size)) else Axis(size)


def _datasets(group: Any) -> dict[str, h5py.Dataset]:
    """Give those with numbers for each chain and draw."""
    members = {name: _member(group, name) for name in (group if isinstance(group, h5py.Group) else ())}
    return {
        name: it
        for name, it in members.items()
        if isinstance(it, h5py.Dataset) and it.ndim >= 2 and it.size and it.dtype.kind in "fiub"
    }


def _of_arviz(file: h5py.File, posterior: h5py.Group) -> list[Chain]:
    datasets, variables = _datasets(posterior), dict[str, Variable]()
    if len({dataset.shape[:2] for dataset in datasets.values()}) != 1:
        raise InputError("The variables of the group `posterior` must all run over `chain` and then `draw`.")
    check_size(sum(dataset.size for dataset in datasets.values()))
    for name, dataset in datasets.items():
        axes, values = tuple(_axis(posterior, dataset, at) for at in range(2, dataset.ndim)), dataset[()].astype(float)
        if len(axes) <= 2:
            variables[name] = Variable(axes, values)
            continue
        flat, keys = values.reshape(*values.shape[:2], -1), itertools.product(*(axis.keys for axis in axes))
        variables |= {".".join(map(str, (name, *key))): Variable((), flat[..., at]) for at, key in enumerate(keys)}
    shape, found = values.shape[:2], _datasets(_member(file, "sample_stats"))
    statistics = {
        name: found[name][()].astype(float)
        for name in ("lp", "diverging")
        if name in found and found[name].shape == shape
    }
    return [
        Chain(
            {name: Variable(it.axes, it.values[at, None]) for name, it in variables.items()},
            statistics={name: it[at] for name, it in statistics.items()},
        )
        for at in range(shape[0])
    ]


def _of_emcee(group: h5py.Group, given_names: list[str]) -> list[Chain]:
    """Each walker is a chain. The file has room for steps that were not taken."""
    datasets = _datasets(group)
    positions = datasets["chain"][: int(group.attrs["iteration"])].astype(float)
    names = given_names or [f"theta[{at}]" for at in range(positions.shape[2])]
    if len(names) != positions.shape[2]:
        raise InputError(
            f"The chains have {positions.shape[2]} parameters. Give as many `names`.", pointer="/query/names"
        )
    logs = datasets["log_prob"][: len(positions)]
    return [
        Chain(variables_of(names, positions[:, at]), statistics={"lp": logs[:, at]}) for at in range(positions.shape[1])
    ]


def read_hdf5(name: str, content: bytes, given_names: list[str]) -> list[Chain]:
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if isinstance(posterior := _member(file, "posterior"), h5py.Group):
                return _of_arviz(file, posterior)
            for group in (_member(file, key) for key in file):
                if isinstance(group, h5py.Group) and "nwalkers" in group.attrs:
                    return _of_emcee(group, given_names)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError):
        raise InputError(f"`{name}` is not a NetCDF-4 or HDF5 file, or is damaged. Check `format`.") from None
    raise InputError(f"`{name}` has no group `posterior`, as ArviZ writes, and no chains of emcee.")
