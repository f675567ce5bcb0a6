"""The Idempotency-Key header. Its IETF draft writes the key as a quoted string, and many clients send it bare."""

import re
from typing import Annotated

from fastapi import Header
from pydantic import BeforeValidator, StringConstraints

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


def _unquoted(key: str) -> str:
    quoted = _QUOTED.fullmatch(key)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else key


IdempotencyKey = Annotated[
    Annotated[str, StringConstraints(min_length=1, max_length=255), BeforeValidator(_unquoted)] | None,
    Header(
        alias="Idempotency-Key",
        description=(
            "Your name for this request, bare or in quotes. Repeating it gives the same job, dataset or version."
        ),
    ),
]
