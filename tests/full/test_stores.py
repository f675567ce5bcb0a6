"""A folder and a real S3 server keep the same promises."""

import multiprocessing
import socket

import fsspec
import numpy as np
import pytest

from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions
from jobs.damage import Damaged
from jobs.datasets import Datasets, NoSuchDataset
from jobs.records import Attempt
from jobs.store import Store

FIRST, SECOND, TENTH = (Attempt("a", number) for number in (1, 2, 10))


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path, s3):
    return str(tmp_path) if request.param == "folder" else f"s3://bayesd/{tmp_path.name}"


def write_checkpoint(store, attempt, content):
    with store.writing_checkpoint(attempt) as file:
        file.write(content)


def checkpoint(store):
    with store.open_checkpoint("a") as file:
        return file.read()


def test_the_latest_checkpoint_is_seen_at_once_and_outlives_its_attempt(url):
    reader, writer = Store(url), Store(url)
    assert reader.open_checkpoint("a") is None
    for attempt in (FIRST, TENTH, SECOND):
        write_checkpoint(writer, attempt, b"%d" % attempt.number)
        writer.delete_attempt(attempt)
    assert checkpoint(reader) == b"10"
    writer.delete_checkpoints("a")
    assert reader.open_checkpoint("a") is None


def test_a_large_file_appears_whole_or_not_at_all(url):
    store, content = Store(url), np.random.default_rng(1).bytes(40 * 2**20)  # several parts on S3
    write_checkpoint(store, FIRST, content)
    with pytest.raises(KeyboardInterrupt), store.writing_checkpoint(FIRST) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert checkpoint(store) == content


def test_deleting_spares_a_name_that_begins_alike(url):
    store = Store(url)
    for attempt in (FIRST, TENTH):
        store.write_result(attempt, b"{}")
    store.delete_attempt(FIRST)
    assert store.read_result(TENTH) == b"{}"
    with pytest.raises(FileNotFoundError):
        store.read_result(FIRST)


def test_a_forked_process_and_its_parent_both_keep_the_use_of_a_store(url):
    store = Store(url)
    store.probe()
    child = multiprocessing.get_context("fork").Process(target=store.write_request, args=("a", b"1"), daemon=True)
    child.start()
    child.join(60)
    assert store.read_request("a") == b"1"


@pytest.mark.parametrize("silent", [False, True])
def test_an_s3_that_is_down_is_not_taken_for_a_missing_file(silent, monkeypatch):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if silent:
            server.listen()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        store = Store("s3://bayesd")
        others = [lambda: store.open_checkpoint("a"), lambda: store.open_draws(FIRST), lambda: store.delete_job("a")]
        for use in [store.probe] if silent else [store.probe, *others]:
            with pytest.raises(OSError) as failure:
                use()
            assert not isinstance(failure.value, FileNotFoundError)


def test_a_wrong_secret_is_an_error_that_does_not_repeat_it(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-wrong-secret")
    with pytest.raises(PermissionError) as failure:
        Store("s3://bayesd").probe()
    assert "dummy-wrong-secret" not in str(failure.value)


def test_a_dataset_is_seen_by_another_machine_until_it_is_deleted(url):
    writer, reader = Datasets(Store(url), "a"), Datasets(Store(url), "a")
    older, newer = (writer.add(read_table(b"x,g\n1.5,b\n", ReadingOptions())) for _ in range(2))
    assert list(reader.newest(None)) == [newer, older]
    assert {name: values.tolist() for name, values in reader.open(older.id).items()} == {"x": [1.5], "g": ["b"]}
    writer.delete(older.id)
    assert list(reader.newest(None)) == [newer]
    with pytest.raises(NoSuchDataset):
        reader.open(older.id)


def test_a_missing_bucket_is_not_taken_for_a_missing_file(s3):
    store = Store("s3://misspelt/prefix")
    for use in (store.check_in_use, lambda: store.read_request("a"), lambda: store.open_draws(FIRST)):
        with pytest.raises(OSError, match="no bucket `misspelt`"):
            use()


def test_a_store_lists_and_measures_only_what_it_still_holds(url):
    store = Store(url)
    with pytest.raises(OSError, match="no API has used it"):
        store.check_in_use()
    for job_id in "ab":
        store.write_result(Attempt(job_id, 1), b"{}")
        store.write_dataset("ann", job_id, b" " * 1000)
    store.delete_job("a")
    store.delete_dataset("ann", "a")
    store.check_in_use()
    assert (store.job_ids(), store.dataset_ids("ann")) == (["b"], {"b"})
    assert 1000 < store.dataset_bytes("ann") < 1100


def test_a_flipped_bit_is_noticed_also_in_a_copy(url):
    store, (files, root) = Store(url), fsspec.url_to_fs(url, use_listings_cache=False)
    store.write_result(FIRST, b'{"mean":1234}')
    with store.writing_draws(FIRST) as file:
        file.write(b"draws")
    store.copy_chains(FIRST, "b")
    with store.open_chains("b") as file:
        assert file.read() == b"draws"
    for name in ("result.json", "draws.nc"):
        content = bytearray(files.cat_file(f"{root}/jobs/a/attempt-1/{name}"))
        content[-3] ^= 1
        files.pipe_file(f"{root}/jobs/a/attempt-1/{name}", bytes(content))
    store.copy_chains(FIRST, "b")
    for use in (lambda: store.read_result(FIRST), lambda: store.open_draws(FIRST), lambda: store.open_chains("b")):
        with pytest.raises(Damaged):
            use()
