"""The shortcut for large CSV files changes nothing but the time that they take."""

import numpy as np
import pytest

from bayesd.core.errors import InputError
from bayesd.datasets import plain_csv, read
from bayesd.datasets.schema import ReadingOptions

HEADER = "site,Dose (mg),n,day\n"
ROWS = "".join(f"s{row % 3},{row / 8},{row},2024-01-{row + 1:02}\n" for row in range(12))
PLAIN = [
    "a,,NA,",
    "Zürich,-.5,+1,2024-02-01",
    '"a, b","1e3",-999,soon',
    "a,1,007,",
    "a,oops,2,",
    "a,1,1500000000000000001,",
    "NA,inf,-,",
]
IRREGULAR = [
    *("", ",,,", "# note", '"# note",,,', "a,1", "a,1,2,3,4", HEADER.strip(), " a , 1,2,", '"a\nb",1,2,', 'a"b,1,2,'),
    *(
        "Total,8.25,66,",
        "Total,8.25,66,x",
        ",8.25,66,",
        "Source: the lab,,,",
        'a,"1,5",2,',
        'a,1,"1,234",',
        "a,1e999,2,",
    ),
    *("a,5%,2,", '"a,1,2,', "a\0,1,2,", "a,nAn,0x10,"),
]


def outcome(content):
    try:
        reading = read.read_table(content, ReadingOptions())
    except InputError as error:
        return error.message
    columns = {name: repr(values.tolist()) for name, values in reading.columns.items()}
    return columns, reading.facts, reading.warnings, reading.assumed, list(reading.row_numbers)


@pytest.mark.parametrize("line", PLAIN + IRREGULAR)
def test_a_line_beyond_the_first_rows_reads_as_in_a_small_file(line, monkeypatch):
    texts = [
        HEADER + ROWS + line + "\n" + ROWS,
        HEADER + ROWS + line + "\n",
        ("\ufeff" + HEADER + ROWS + line + "\n" + ROWS).replace("\n", "\r\n"),
    ]
    files = [text.encode() for text in texts] + [texts[0].encode("cp1252")]
    expected = list(map(outcome, files))
    monkeypatch.setattr(read, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(plain_csv, "_SAMPLE_BYTES", 200)
    np.testing.assert_equal(list(map(outcome, files)), expected)
    if line in PLAIN:
        monkeypatch.setattr(read, "rows_of_text", lambda *_: pytest.fail("the general reader read the whole file"))
        assert outcome(files[0]) == expected[0]
