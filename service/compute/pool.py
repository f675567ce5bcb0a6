"""The API's side of the calculators: lends them out, and replaces those that die or overrun."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

from fastapi import HTTPException

from jobs.settings import Settings
from service.compute.deadlines import HardLimit
from service.compute.wire import ANSWER, GREETING, TASK
from service.http.errors import Answer
from service.process.child import Child

_BROKEN = (asyncio.IncompleteReadError, ConnectionError)
log = logging.getLogger(__name__)


@dataclass
class _Calculator:
    pid: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def alive(self) -> bool:
        return not (self.reader.at_eof() or self.writer.is_closing())

    async def ask(self, *parts: bytes) -> Answer:
        self.writer.writelines([TASK.pack(*map(len, parts)), *parts])
        status, length = ANSWER.unpack(await self.reader.readexactly(ANSWER.size))
        return Answer(status, await self.reader.readexactly(length))

    def kill(self) -> None:
        if self.alive:  # else the id may be another process's by now
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.writer.transport.abort()


class Calculators:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Both ends stay open here, so that orders wait for a parent that is starting, or starting again.
        self._orders, self._parents_end = socket.socketpair(type=socket.SOCK_DGRAM)
        descriptor = self._parents_end.fileno()
        command = [sys.executable, "-P", "-m", "service.compute", str(descriptor)]
        self.parent = Child("The calculators' parent", command, descriptors=[descriptor])
        # The one used last has the warmest caches.
        self._idle: asyncio.LifoQueue[_Calculator] = asyncio.LifoQueue()
        self._starting: set[asyncio.Task[None]] = set()
        self._ordering = asyncio.Lock()
        # One calculator is kept from work that may be lengthy.
        self._lengthy = asyncio.Semaphore(max(1, settings.calculators - 1))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for _ in range(self._settings.calculators):
            self._add()
        try:
            yield
        finally:
            for task in self._starting:
                task.cancel()

    async def answer(self, path: str, owner: str, body: bytes, deadline: HardLimit) -> Answer:
        patience = getattr(self._settings, deadline.wait_limit)
        try:
            async with (
                asyncio.timeout(patience) as waiting,
                self._lengthy if deadline.lengthy else nullcontext(),
            ):
                while not (calculator := await self._idle.get()).alive:
                    self._replace(calculator)
                waiting.reschedule(None)
                return await self._ask(calculator, path, owner, body, deadline)
        except TimeoutError:
            raise HTTPException(
                503,
                f"The service is busy: no calculator was free within {patience:g} s (the limit "
                f"{deadline.wait_limit}). Try again shortly.",
            ) from None

    async def _ask(self, calculator: _Calculator, path: str, owner: str, body: bytes, deadline: HardLimit) -> Answer:
        answer = None
        try:
            async with asyncio.timeout(deadline.seconds):
                answer = await calculator.ask(path.encode(), owner.encode(), body)
            return answer
        except TimeoutError:
            raise deadline.refusal() from None
        except _BROKEN:
            log.warning("A calculator died while it answered %s.", path)
            message = "The process that worked on this request died, perhaps for lack of memory. Try less data."
            raise HTTPException(500, message) from None
        finally:
            if answer is None:
                self._replace(calculator)
            else:
                self._idle.put_nowait(calculator)

    def _replace(self, calculator: _Calculator) -> None:
        calculator.kill()
        self._add()

    def _add(self) -> None:
        task = asyncio.create_task(self._start())
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _start(self) -> None:
        # One order at a time, because a full queue of them would block the event loop.
        async with self._ordering:
            while True:
                try:
                    return self._idle.put_nowait(await self._order())
                except (asyncio.IncompleteReadError, OSError) as error:
                    log.warning("A calculator did not start: %s", error)
                    await asyncio.sleep(0.5)

    async def _order(self) -> _Calculator:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._orders, [b"+"], [theirs.fileno()])
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2**20)
        (pid,) = GREETING.unpack(await reader.readexactly(GREETING.size))
        return _Calculator(pid, reader, writer)
