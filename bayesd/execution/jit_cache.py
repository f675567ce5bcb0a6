"""The cache of compiled code.

Numba's default cache checks only a function's own file, and not the files of the functions that it calls.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

# The other files are left out, so that a change to a plot or a message costs no compiling.
_FEEDS_COMPILED_CODE = re.compile(
    rb"^(import numba|from (numba|bayesd.execution.jit)\b)|Kernel\(|^PADDING", re.MULTILINE
)
log = logging.getLogger(__name__)


def compiled_sources() -> dict[Path, bytes]:
    sources = {path: path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))}
    return {path: source for path, source in sources.items() if _FEEDS_COMPILED_CODE.search(source)}


@cache
def _digest() -> str:
    return hashlib.sha256(b"".join(compiled_sources().values())).hexdigest()


class _Cache(FunctionCache):
    """The cache only saves time, so its failures are logged and never raised."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, source_stamp=_digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception as error:  # unpickling a damaged file can raise nearly anything
            log.warning("Compiled code could not be loaded, and is compiled again: %r", error)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:
            log.warning("Compiled code could not be cached: %r", error)


def with_cache(dispatcher: Any, function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError):  # numba has found no folder that it may write to
        dispatcher._cache = _Cache(function)
    return dispatcher
