"""Tables of numbers in a request, as arrays."""

import numpy as np

from bayesd.core.errors import InputError
from bayesd.exact.conjugate.priors import Matrix
from bayesd.exact.conjugate.tables import Array


def as_rows(rows: Matrix, width: int | None, widest: int, pointer: str) -> Array:
    """`width` is that which the prior or other data have set, if any."""
    width = width or (len(rows[0]) if rows else 0)
    if not 1 <= width <= widest:
        raise InputError(f"There must be rows of from 1 to {widest} numbers, not {width}.", pointer=pointer)
    for i, row in enumerate(rows):
        if len(row) != width:
            message = f"Row {i} has {len(row)} numbers, but the prior or the first row of the data has {width}."
            raise InputError(message, pointer=f"{pointer}/{i}")
    return np.array(rows, dtype=float).reshape(len(rows), width)


def centred(rows: Array) -> tuple[Array, Array]:
    """The mean row, and the rows less it. A constant column comes out as exact zeros."""
    if not len(rows):
        return np.zeros(rows.shape[1]), rows
    offsets = rows - rows[0]
    shift = offsets.mean(axis=0)
    return rows[0] + shift, offsets - shift
