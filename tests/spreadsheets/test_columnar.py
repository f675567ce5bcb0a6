"""Parquet and Arrow files, as their writers make them, read as the same table does from a clean CSV file."""

import io
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.datasets.arrow import dataset_columns
from bayesd.datasets.read import read_table
from bayesd.datasets.schema import ReadingOptions

WRITERS = Path(__file__).parent.parent / "fixtures/writers"
FORMS = ["parquet", "feather", "stream"]
LONG = 1500000000000000001


def written(table, form="parquet", **options):
    table, file = pa.table(table), io.BytesIO()
    if form == "stream":
        with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table)
    else:
        (pq.write_table if form == "parquet" else pyarrow.feather.write_feather)(table, file, **options)
    return file.getvalue()


def read(content, **options):
    return read_table(content, ReadingOptions(**options))


def opened(content, **options):
    return dataset_columns(read(content, **options).table)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in found.items():
        assert values.dtype == expected[name].dtype, name
        np.testing.assert_equal(values.tolist(), expected[name].tolist())


def assert_as_csv(content, text):
    reading, expected = read(content), read(text.encode())
    assert_same(dataset_columns(reading.table), expected.columns)
    assert [facts.model_copy(update={"levels": None}) for facts in reading.facts] == expected.facts


BERLIN = [datetime(2024, 3, 31, hour, tzinfo=ZoneInfo("Europe/Berlin")) for hour in (0, 3)]
TYPES = [
    *(([1, 127], pa.type_for_alias(f"{sign}int{bits}"), "1 127") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ([LONG, -7], pa.int64(), f"{LONG} -7"),
    ([2**64 - 1, 7], pa.uint64(), f"{2**64 - 1} 7"),
    ([0.1, np.nan], pa.float32(), "0.1 NaN"),
    ([0.1, np.nan], pa.float64(), "0.1 NaN"),
    ([0.5, 2], pa.float16(), "0.5 2"),
    ([Decimal("1234.57"), Decimal("-0.07")], pa.decimal128(38, 9), "1234.57 -0.07"),
    ([Decimal(LONG), Decimal(1)], pa.decimal128(38, 9), f"{LONG} 1"),
    ([Decimal(10**30 + 1), Decimal(1)], pa.decimal128(38, 0), f"{10**30 + 1} 1"),
    ([Decimal(3), Decimal("1.5")], pa.decimal32(5, 2), "3 1.5"),
    ([True, False], pa.bool_(), "true false"),
    ([None, None], pa.null(), "NA NA"),
    *((["Zürich", ""], kind, "Zürich NA") for kind in (pa.string(), pa.large_string(), pa.string_view())),
    ([uuid.UUID(int=10).bytes, None], pa.uuid(), f"{uuid.UUID(int=10)} NA"),
    *(([date(2024, 2, 29), date(999, 1, 1)], kind, "2024-02-29 0999-01-01") for kind in (pa.date32(), pa.date64())),
    *(
        ([datetime(1969, 1, 2), datetime(2024, 1, 2, 3, 4)], pa.timestamp(unit), "1969-01-02 2024-01-02T03:04")
        for unit in ("s", "ms", "us", "ns")
    ),
    ([1_123_456_789, 0], pa.timestamp("ns"), "1970-01-01T00:00:01.123456789 1970-01-01"),
    (BERLIN, pa.timestamp("ms", "Europe/Berlin"), "2024-03-31T00:00+01:00 2024-03-31T03:00+0200"),
    (BERLIN, pa.timestamp("us", "UTC"), "2024-03-30T23:00Z 2024-03-31T01:00:00+00"),
    (BERLIN, pa.timestamp("us", "-03:30"), "2024-03-30T19:30-03:30 2024-03-30T21:30-03:30"),
    ([time(1, 2), time(1, 2, 3, 4)], pa.time64("ns"), "01:02:00 01:02:03.000004"),
    ([timedelta(hours=36), timedelta(days=-2)], pa.duration("ms"), "1.5 -2"),
]


@pytest.mark.parametrize("form", FORMS)
def test_each_type_reads_as_in_a_csv_file(form):
    table = {f"c{at}": pa.array([*values, None], kind) for at, (values, kind, _) in enumerate(TYPES)}
    rows = [table, *zip(*(cells.split() for _, _, cells in TYPES), strict=True), ["NA"] * len(TYPES)]
    assert_as_csv(written(table, form), "\n".join(map(",".join, rows)))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"])
def test_timestamps_keep_their_clock_and_offset_through_changes_of_the_clocks(zone):
    seconds = np.concatenate([start + 5400 * np.arange(6000) for start in (1_700_000_000, 2_600_000_000)])
    found = opened(written({"t": pa.array(seconds, pa.timestamp("s", zone))}))["t"]
    assert found.tolist() == [datetime.fromtimestamp(second, ZoneInfo(zone)).isoformat() for second in seconds.tolist()]


@pytest.mark.parametrize(
    "name", ["r.parquet", "r.feather", "r.arrows", "polars-1.parquet", "polars-1.arrow", "fastparquet.parquet"]
)
def test_a_factor_and_its_table_from_another_writer(name):
    content = (WRITERS / name).read_bytes()
    assert_as_csv(content, "arm,dose,day,ok\nplacebo,0.1,2024-03-30,true\ndrug,,2024-03-31,\nplacebo,2.5,,false")
    assert opened(content).categories == {"arm": (["placebo", "drug"], "polars" in name)}


def test_a_table_from_duckdb():
    columns = opened((WRITERS / "duckdb.parquet").read_bytes())
    assert (columns["arm"].tolist(), columns.categories) == (["placebo", "drug", "placebo"], {})
    np.testing.assert_equal([columns["dose"], columns["wait"]], [[0.1, np.nan, 2.5], [1.5, np.nan, 2]])
    assert (columns["key"][0], columns["pair"].tolist()) == (str(uuid.UUID(int=10)), [[1, 2]] * 3)
    assert list(columns.unreadable) == ["tags"]


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_a_polars_enum_has_an_order_and_a_polars_categorical_has_none(method):
    frame = pl.DataFrame({"a": ["hi", "lo", None]}).with_columns(
        b=pl.col("a").cast(pl.Enum(["lo", "mid", "hi"])), c=pl.col("a").cast(pl.Categorical).reverse()
    )
    getattr(frame, method)(file := io.BytesIO(), compression="zstd")
    assert_as_csv(file.getvalue(), frame.write_csv(null_value="NA"))
    assert opened(file.getvalue()).categories == {"b": (["lo", "mid", "hi"], True)}


FRAME = pd.DataFrame({"y": [1.5, 2, 3], "Dose (mg)": [1, 2, 4]})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2020, 2023, name="year"),
        pd.Index([9, 4, 5]),
        pd.date_range("2024-01-01", periods=3, name="day"),
        pd.period_range("2024-11", periods=3, freq="M", name="month"),
        pd.period_range("2024", periods=3, freq="Y", name="year"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["g", "k"]),
    ],
)
def test_a_pandas_index_is_a_column_as_in_its_csv_file(index, form):
    frame = FRAME.set_axis(index)
    assert_as_csv(written(frame, form), frame.to_csv())


def test_a_default_index_is_no_column_and_neither_is_one_that_no_longer_fits():
    assert_as_csv(written(FRAME), FRAME.to_csv(index=False))
    assert list(opened(written(pa.table(FRAME.rename_axis("row")).slice(1)))) == ["y", "Dose_mg"]


@pytest.mark.parametrize("form", FORMS)
def test_categories_keep_their_order_and_unused_ones_count_only_if_ordered(form):
    cells, order = ["b", "a", None, "b"], ["z", "b", "a"]
    frame = pd.DataFrame({"f": pd.Categorical(cells, order), "o": pd.Categorical(cells, order, ordered=True)})
    content = written(frame, form, **{"parquet": {"row_group_size": 1}, "feather": {"chunksize": 1}}.get(form, {}))
    assert_as_csv(content, frame.to_csv(index=False, na_rep="NA"))
    assert opened(content).categories == {"f": (["b", "a"], False), "o": (order, True)}
    assert [facts.levels for facts in read(content).facts] == [["b", "a"], order]


def test_parquet_keeps_that_numbers_are_categories_but_not_their_order():
    frame = pd.DataFrame({"dose": pd.Categorical([5, 10, 0], [10, 0, 5])})
    assert opened(written(frame, "feather")).categories["dose"].labels == [10, 0, 5]
    assert opened(written(frame)).categories["dose"].labels == [0, 5, 10]
    assert "does not list its categories" in read(written(frame)).warnings[0].message


def test_an_order_that_a_writer_made_up_is_ignored():
    cells = pa.array(["placebo", "drug", "placebo"])
    rating = pd.DataFrame({"g": pd.Categorical(cells.to_pylist(), ["drug", "placebo"], ordered=True)})
    decoded = pa.table({"g": cells}, metadata=pa.table(rating).schema.metadata)
    files = [written({"g": cells}), written(rating, use_dictionary=False), written(decoded)]
    files += [written({"g": cells.dictionary_encode()}, form) for form in FORMS]
    for content in files:
        assert (opened(content)["g"].tolist(), opened(content).categories) == (cells.to_pylist(), {})
    meant = pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int32()), cells[:2])
    assert opened(written({"g": meant})).categories["g"].labels == ["placebo", "drug"]


def test_batches_may_have_different_dictionaries_with_nulls_and_repeats():
    parts = [([1, 0], ["lo", "hi"]), ([3, 1, None, 4], ["lo", "mid", "hi", None, "lo"]), ([0], ["hi"])]
    chunks = [pa.DictionaryArray.from_arrays(codes, labels, ordered=True) for codes, labels in parts]
    columns = opened(written({"g": pa.chunked_array(chunks)}, "stream"))
    assert columns["g"].tolist() == ["hi", "lo", None, "mid", None, "lo", "hi"]
    assert columns.categories["g"].labels == ["lo", "mid", "hi"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [pa.list_(pa.float64(), 2), pa.list_(pa.int8()), pa.large_list(pa.float32())])
def test_lists_of_one_length_are_a_matrix(kind, form):
    content = written({"X": pa.array([None, [1, 2], [3, None]], kind)}, form)
    np.testing.assert_equal(opened(content)["X"], [[np.nan, np.nan], [1, 2], [3, np.nan]])


@pytest.mark.parametrize("form", FORMS)
def test_a_column_without_a_meaning_does_not_spoil_the_table(form):
    odd = {
        "record": [{"y": 1}, None],
        "blob": [b"\xff", b""],
        "ragged": [[1], [1, 2]],
        "words": [["a"], ["b"]],
        "ratio": [1, np.inf],
        "until": pa.array([0, 2**31 - 1], pa.date32()),
        "mars": pa.array([0, 1], pa.timestamp("ms", "Mars/Olympus")),
        "week": pa.array(pd.period_range("2024-01-01", periods=2, freq="W").array),
    }
    reading = read(written(odd | {"record.y": [5, 6]}, form))
    columns = dataset_columns(reading.table)
    assert ({name: values.tolist() for name, values in columns.items()}) == {"record_y": [5, 6]}
    assert list(columns.unreadable) == list(odd)
    assert [warning.code for warning in reading.warnings].count("ignored_column") == len(odd)


def test_text_stays_text_and_options_apply():
    content = written({"zip": [7, 8], "country": ["NA", "?"], "code": ["007", "1"], "y": [1.5, -999]})
    assert opened(content)["country"].tolist() == ["NA", "?"] and "missing=-999" in read(content).warnings[0].message
    found = {name: values.tolist() for name, values in opened(content, text=["zip"], missing=["?", "-999"]).items()}
    np.testing.assert_equal(
        found, {"zip": ["7", "8"], "country": ["NA", None], "code": ["007", "1"], "y": [1.5, np.nan]}
    )
    with pytest.raises(InputError, match="`skip_rows` is for text files"):
        read(content, skip_rows=[1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"x": pa.array([], pa.int64())}, "no rows"),
        ({"x": [b"a"]}, "No column can be read"),
        (pa.Table.from_arrays([[1], [2]], ["x", "x"]), "Two columns"),
        ({"a b": [1], "a.b": [2]}, "Two columns"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(table, cause, form):
    with pytest.raises(InputError, match=cause):
        read(written(table, form))


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [value])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("column", "limit"),
    [
        (pa.nulls(200_000), "max_dataset_cells"),
        (pa.FixedSizeListArray.from_arrays(np.zeros(200_000, np.int8), 1000), "max_dataset_cells"),
        (pa.array([[0] * 1000, *[None] * 200]), "max_dataset_cells"),
        (pa.array(["a" * 2_000_000]), "max_unpacked_bytes"),
        (repeated("a" * 50_000, 50_000), "max_unpacked_bytes"),
    ],
    ids=["rows", "matrix", "missing lists", "long text", "repeated text"],
)
def test_a_small_file_that_unpacks_past_a_limit_is_refused(column, limit, form, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_dataset_cells", 100_000)
    monkeypatch.setattr(LIMITS, "max_unpacked_bytes", 1_000_000)
    content = written({"x": column}, form, **({} if form == "stream" else {"compression": "zstd"}))
    assert len(content) < 10_000
    with pytest.raises(InputError, match=f"at least .* {limit}"):
        read(content)


def test_views_of_the_same_text_count_for_each_row():
    column = pa.array(["a" * 100_000], pa.string_view())
    buffers = [None, pa.py_buffer(column.buffers()[1].to_pybytes()[:16] * 6000), column.buffers()[2]]
    with pytest.raises(InputError, match="600,000,000 bytes"):
        read(written({"x": pa.Array.from_buffers(pa.string_view(), 6000, buffers)}, "feather"))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="only Linux limits a process's data")
def test_decoding_stops_when_a_file_unpacks_to_more_than_it_declares(monkeypatch):
    monkeypatch.setattr(LIMITS, "max_unpacked_bytes", 1_000_000)
    column = pa.chunked_array([pa.array(["a" * 100_000] * 10)] * 200)
    content = written({"x": column}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY", compression="zstd")
    with pytest.raises(InputError, match="more than it declares"):
        read(content)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_anywhere_is_refused(form):
    batch = pa.record_batch({"x": [1.5, 2], "g": pa.array(["a", "b"]).dictionary_encode()})
    content = written(pa.Table.from_batches([batch, batch]), form)
    for damaged in [*(content[:size] for size in range(8, len(content), 8)), *[content * 2] * (form == "stream")]:
        with pytest.raises(InputError, match="damaged or incomplete"):
            read(damaged)


@pytest.mark.parametrize("form", FORMS)
def test_changed_bytes_give_a_table_or_a_refusal(form):
    table = {"x": [1.5, None], "g": pa.array(["a", "b"]).dictionary_encode(), "X": [[1], [2]], "t": BERLIN}
    content, random, refusals = written(table, form), np.random.default_rng(1), 0
    for _ in range(200):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(8, len(content), 2)] = random.integers(256, size=2)
        try:
            assert len({len(values) for values in opened(damaged.tobytes()).values()}) == 1
        except InputError:
            refusals += 1
    assert refusals > 20


def test_a_name_or_a_time_zone_that_is_not_utf_8_is_no_server_error():
    content = written({"moment": BERLIN, "y": [1, 2]}, "stream")
    assert list(opened(content.replace(b"Berlin", b"B\xffrlin")).unreadable) == ["moment"]
    with pytest.raises(InputError, match="damaged"):
        read(content.replace(b"moment", b"m\xffment"))
