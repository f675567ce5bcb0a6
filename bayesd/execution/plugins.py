"""The Python functions that an operator has added to the language, and the processes that call them."""

from __future__ import annotations

import multiprocessing
import os
import re
import signal
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from multiprocessing.connection import wait as wait_for_objects
from typing import Any

import numpy as np

from bayesd.core.errors import InputError

GROUP = "bayesd.functions"
_REMEMBERED_BYTES = 200_000_000
_POLL_SECONDS, _TASKS_A_PROCESS = 0.1, 8
Arguments = tuple[np.ndarray, ...]
_Key = tuple[str, bool, bytes]


class OutOfTime(Exception):
    """The calls were given up, because the job's time is over."""


def _normalised(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package.strip()).lower()


@cache
def _loaded(packages: str) -> dict[str, Any]:
    wanted = {_normalised(package) for package in packages.split(",") if package.strip()}
    found = (
        [point for point in entry_points(group=GROUP) if point.dist and _normalised(point.dist.name) in wanted]
        if wanted
        else []
    )
    for package in wanted - {_normalised(point.dist.name) for point in found if point.dist}:
        raise SystemExit(
            f"BAYESD_PLUGINS names `{package}`, but no such package with entry points in `{GROUP}` is installed."
        )
    return {point.name: point.load() for point in found}


def operator_functions() -> dict[str, Any]:
    """Only the operator's setting decides what is imported. A request can name no more than a key of this table."""
    return _loaded(os.environ.get("BAYESD_PLUGINS", ""))


def _call(name: str, with_jacobians: bool, arguments: Arguments) -> list[np.ndarray] | str:
    """Give the result or its Jacobians, or else the text of the exception."""
    function = operator_functions()[name]
    try:
        given = [array.copy() for array in arguments]
        results = function.jacobian(*given) if with_jacobians else [function(*given)]
        return [np.asarray(result, float) for result in results]
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]


def _call_each(name: str, with_jacobians: bool, calls: list[Arguments]) -> list[list[np.ndarray] | str]:
    return [_call(name, with_jacobians, arguments) for arguments in calls]


def _end_with_parent() -> None:
    def watch(sentinel: int) -> None:
        wait_for_objects([sentinel])
        os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=[parent.sentinel], daemon=True).start()


@dataclass
class Caller:
    """Remembers recent results, since the reported quantities are computed at points that have been tried."""

    pool: ProcessPoolExecutor | None
    processes: int
    is_over: Callable[[], bool]
    calls: int = 0
    failures: int = 0
    first_exception: str = ""
    _known: OrderedDict[_Key, np.ndarray] = field(default_factory=OrderedDict)
    _bytes: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def _run(self, name: str, with_jacobians: bool, calls: list[Arguments]) -> list[list[np.ndarray] | str]:
        if not self.pool:
            return _call_each(name, with_jacobians, calls)
        step = max(len(calls) // (self.processes * _TASKS_A_PROCESS), 1)
        try:
            futures = [
                self.pool.submit(_call_each, name, with_jacobians, calls[at : at + step])
                for at in range(0, len(calls), step)
            ]
            while self.is_over() or wait(futures, _POLL_SECONDS).not_done:
                if self.is_over():
                    raise OutOfTime
            return [result for future in futures for result in future.result()]
        except BrokenProcessPool:
            raise InputError(
                f"The function `{name}` crashed its process. Narrow the priors, or tell the operator."
            ) from None

    def results(
        self, name: str, calls: Sequence[Arguments], shapes: list[tuple[int, ...]], *, with_jacobians: bool
    ) -> np.ndarray:
        """Give a flat row for each call, which holds results of these shapes, or NaN where the function raised."""
        keys = [
            (name, with_jacobians, b"".join(b"%a" % (it.shape,) + it.tobytes() for it in arguments))
            for arguments in calls
        ]
        with self._lock:
            found = {key: self._known[key] for key in keys if key in self._known}
            new = {key: arguments for key, arguments in zip(keys, calls, strict=True) if key not in found}
            size = sum(int(np.prod(shape)) for shape in shapes)
            for key, results in zip(
                new, self._run(name, with_jacobians, list(new.values())) if new else (), strict=True
            ):
                found[key] = row = (
                    np.full(size, np.nan) if isinstance(results, str) else self._flat(name, results, shapes)
                )
                self.first_exception = self.first_exception or (results if isinstance(results, str) else "")
                self.calls, self.failures = self.calls + 1, self.failures + bool(np.isnan(row).any())
                self._known[key], self._bytes = row, self._bytes + row.nbytes + len(key[2])
            while self._bytes > _REMEMBERED_BYTES:
                key, row = self._known.popitem(last=False)
                self._bytes -= row.nbytes + len(key[2])
        return np.array([found[key] for key in keys])

    def _flat(self, name: str, results: list[np.ndarray], shapes: list[tuple[int, ...]]) -> np.ndarray:
        if [result.shape for result in results] != shapes:
            found, wanted = (", ".join(map(str, it)) for it in ([result.shape for result in results], shapes))
            raise InputError(
                f"The function `{name}` gave the shape {found}, not {wanted}. The operator must declare its `shape`."
            )
        return np.concatenate([result.ravel() for result in results])


_caller: Caller | None = None


def current_caller(name: str) -> Caller:
    if _caller is None:
        raise InputError(
            f"`{name}` is an operator's function, which runs only in workers, while a job fits the model. Name its "
            "values in that model with `=`, and read them from the job's result or with `query`."
        )
    return _caller


@contextmanager
def calling(processes: int, is_over: Callable[[], bool] = lambda: False) -> Iterator[Caller]:
    """Allow calls, in so many processes of their own; or with none, in this one."""
    global _caller
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _end_with_parent) if processes else None
    outer, _caller = _caller, Caller(pool, processes, is_over)
    try:
        yield _caller
    finally:
        _caller = outer
        if pool:
            children = list(pool._processes.values())  # a call that is under way cannot be cancelled
            for child in children:
                child.kill()
            pool.shutdown(cancel_futures=True)
