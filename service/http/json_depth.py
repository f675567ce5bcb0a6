"""Refuses JSON that nests too deeply. The parser's own limit is fixed, and its error does not state it."""

import numpy as np

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'[]{}"'))
_PIECE = 2**20


def check_depth(body: bytes) -> None:
    limit = LIMITS.max_json_depth
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_BRACES_AS_BRACKETS, _UNSTRUCTURAL)
    if len(marks) <= _PIECE and marks.count(b"[") <= limit:
        return
    depth, in_text = 0, False
    for start in range(0, len(marks), _PIECE):
        piece = np.frombuffer(marks[start : start + _PIECE], np.uint8)
        quoted = np.logical_xor.accumulate(piece == ord('"')) ^ in_text
        steps = ((piece == ord("[")).astype(np.int8) - (piece == ord("]"))) * ~quoted
        depths = depth + np.cumsum(steps, dtype=np.int32)
        if depths.max() > limit:
            raise InputError(
                f"The body's lists and objects nest more than {limit} deep (the limit max_json_depth). Flatten them."
            )
        depth, in_text = int(depths[-1]), bool(quoted[-1])
