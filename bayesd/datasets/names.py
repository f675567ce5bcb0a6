"""The names that a model uses for a file's columns."""

import re
import unicodedata

from bayesd.core.errors import suggestion
from bayesd.core.schema import WarningCode
from bayesd.datasets.schema import Reading, refuse, shown


def column_names(headings: list[str], reading: Reading) -> list[str]:
    names: dict[str, str] = {}
    for position, heading in enumerate(headings, 1):
        name = "_".join(re.findall(r"\w+", unicodedata.normalize("NFC", heading)))
        name = f"column_{name or position}" if not name or name[0].isdigit() else name
        if name in names and (row := reading.assumed.header_row):
            refuse(
                f"Two columns in row {row} would both be called `{name}`. Rename one, or give `header_row` if the "
                "names are in another row.",
                "header_row",
            )
        if name in names:
            refuse(f"Two columns would both be called `{name}`. Rename one.")
        names[name] = heading
    # A warning for each of sixty years would crowd out all others.
    numbered = [name for name, heading in names.items() if heading.isdecimal()]
    likewise = set(numbered[1:])
    for name, heading in names.items():
        if heading and name != heading and name not in likewise:
            others = ", and likewise for the other numbers" if likewise and name == numbered[0] else ""
            reading.warn(WarningCode.RENAMED_COLUMN, f"In a model, the column {shown(heading)} is `{name}`{others}.")
    return list(names)


def check_text_option(names: list[str], reading: Reading) -> None:
    for name in set(reading.options.text).difference(names):
        refuse(f"`text` names `{name[:100]}`, which is not a column.{suggestion(name, names)}", "text")
