"""Any change to a stored file is noticed."""

import io
from contextlib import closing

import h5py
import numpy as np
import pytest

from bayesd.core.draws import Draws, Variable
from jobs.checkpoints import StoredCheckpoints
from jobs.checksums import unwrap_json, verified, wrap_json
from jobs.damage import Damaged
from jobs.netcdf import StoredDraws, write_netcdf
from jobs.records import Attempt
from jobs.store import Store

ATTEMPT = Attempt("job", 1)
# As they are stored, which later versions must still read. cbf43926 is the standard check value of CRC-32.
JSON = b'{"format":2,"crc32":"cbf43926","content":123456789}'
BINARY = b"bayesd crc32=cbf43926 bytes=9\n".ljust(512, b"\0") + b"123456789"


def damaged_copies(content):
    for at in range(len(content)):
        yield content[:at]
        yield from (content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :] for bit in range(8))
    yield from (content + b"\0", bytes(len(content)))


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        (JSON, lambda stored: unwrap_json(stored, "job")),
        (BINARY, lambda stored: verified(io.BytesIO(stored), "job").read()),
    ],
    ids=["json", "binary"],
)
def test_every_flipped_bit_and_every_cut_is_noticed(stored, read):
    assert read(stored) == b"123456789"
    for copy in damaged_copies(stored):
        with pytest.raises(Damaged):
            read(copy)


def test_files_are_written_in_that_layout_and_a_damaged_checkpoint_is_ignored(tmp_path):
    assert wrap_json(b"123456789") == JSON
    checkpoints, path = StoredCheckpoints(Store(str(tmp_path)), ATTEMPT, 5), tmp_path / "jobs/job/checkpoints/1"
    checkpoints.save(lambda file: file.write(b"123456789"))
    assert path.read_bytes() == BINARY
    path.write_bytes(BINARY.replace(b"5", b"4"))
    assert checkpoints.open() is None


def test_stored_draws_still_open_as_hdf5(tmp_path):
    store, values = Store(str(tmp_path)), np.arange(6.0).reshape(2, 3)
    with store.writing_draws(ATTEMPT) as file:
        write_netcdf(Draws({"a": Variable((), values)}), file)
    with store.open_draws(ATTEMPT) as file, closing(StoredDraws(file)) as stored:
        np.testing.assert_array_equal(stored.read().variables["a"].values, values)
    with h5py.File(tmp_path / "jobs/job/attempt-1/draws.nc") as file:
        np.testing.assert_array_equal(file["posterior/a"], values)
