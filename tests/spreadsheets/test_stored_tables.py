"""Columns come back from an Arrow file as they went in, whole or a batch at a time."""

import io

import numpy as np
import pyarrow as pa
import pytest

from bayesd.compiler.language.data import Table
from bayesd.core.errors import InputError
from bayesd.datasets.arrow import BATCH_ROWS, from_arrow, to_arrow, write_arrow

COLUMNS = {
    "real": [0.1, None, -2.0],
    "count": [1, 2, None],
    "flag": [True, None, False],
    "label": ["=1+1", None, ""],
    "id": [2**60 + 1, None, 7],
    "huge": [10**40 + 1, -1, None],
    "mixed": [2**60 + 1, 0.5, None],
    "matrix": [[1, 2.5], [None, 4], [5, 6]],
    "words": [["a", "b"], ["a", None], ["a", "a"]],
    "empty": [None, None, None],
}


def stored(columns):
    write_arrow(to_arrow(columns), file := io.BytesIO())
    return pa.ipc.open_file(file.getvalue())


def test_a_requests_columns_and_a_datasets_arrays_come_back_unchanged():
    arrays = from_arrow(stored(COLUMNS).read_all())
    for found in (arrays, from_arrow(stored(arrays).get_batch(0))):
        for name, cells in COLUMNS.items():
            is_float = name in ("real", "count", "matrix", "empty")
            assert found[name].dtype == (float if is_float else object) and found[name].flags.writeable
            np.testing.assert_equal(found[name].tolist(), np.array(cells, float).tolist() if is_float else cells)
        assert Table(found).is_boolean("flag") and Table(found).has_long_integers("id")


def test_whole_numbers_are_stored_as_integers_and_missing_values_as_nulls():
    table = to_arrow({"id": np.array([12345678901.0, np.nan]), "x": np.array([np.nan, 0.5])})
    assert (table["id"].type, table.to_pydict()) == (pa.int64(), {"id": [12345678901, None], "x": [None, 0.5]})


@pytest.mark.parametrize(
    "cells", [[1, "a"], [1], 5, [1, np.inf], np.array([1, np.inf]), [{}, {}], [[1], [1, 2]], ["\ud800", "a"]]
)
def test_a_column_that_cannot_be_converted_is_named(cells):
    with pytest.raises(InputError, match="`odd`") as refusal:
        to_arrow({"x": [1, 2], "odd": cells})
    assert refusal.value.pointer.startswith("/data/odd")


def test_a_batch_needs_neither_the_other_rows_nor_all_their_labels():
    rows = np.arange(2 * BATCH_ROWS + 10)
    columns = {
        "x": rows / 2,
        "few": (rows % 3).astype(str).astype(object),
        "many": (rows // 2).astype(str).astype(object),
    }
    file = stored(columns)
    batches = [file.get_batch(at) for at in range(file.num_record_batches)]
    assert [len(batch) for batch in batches] == [BATCH_ROWS, BATCH_ROWS, 10]
    assert [pa.types.is_dictionary(field.type) for field in file.schema] == [False, True, False]
    for name, values in columns.items():
        np.testing.assert_array_equal(np.concatenate([from_arrow(batch)[name] for batch in batches]), values)
        np.testing.assert_array_equal(from_arrow(batches[1].slice(5, 2))[name], values[BATCH_ROWS + 5 :][:2])
    assert len(set(map(id, from_arrow(batches[0])["few"]))) == 3
