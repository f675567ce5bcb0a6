"""The API's pool of compute processes. It lends them to requests, and replaces those that die or overrun."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from fastapi import HTTPException

from jobs.settings import Settings
from service.compute.deadlines import HardLimit
from service.compute.wire import ANSWER, GREETING, TASK
from service.http.errors import Answer
from service.process.child import Child

_GREETING_SECONDS = 120  # a parent that dies with our request gives no sign; a first start may need a minute
_BROKEN = (asyncio.IncompleteReadError, ConnectionError)
log = logging.getLogger(__name__)


@dataclass
class _ComputeProcess:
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
        if self.alive:  # otherwise the pid may belong to another process by now
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.writer.transport.abort()


class _Share:
    """The compute processes that one owner may use at once. One of them is reserved for work that is not lengthy."""

    def __init__(self, count: int) -> None:
        self.first, self.all = asyncio.Semaphore(1), asyncio.Semaphore(count)
        self.lengthy = asyncio.Semaphore(max(1, count - 1))


class ComputePool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Both ends stay open here, so that fork requests wait for a parent that is starting or restarting.
        self._fork_requests, self._parents_end = socket.socketpair(type=socket.SOCK_DGRAM)
        descriptor = self._parents_end.fileno()
        command = [sys.executable, "-P", "-m", "service.compute", str(descriptor)]
        self.parent = Child("The parent of the compute processes", command, descriptors=[descriptor])
        # The one used last has the warmest caches.
        self._idle: asyncio.LifoQueue[_ComputeProcess] = asyncio.LifoQueue()
        self._starting: set[asyncio.Task[None]] = set()
        self._forking = asyncio.Lock()
        self._shares: defaultdict[str, _Share] = defaultdict(lambda: _Share(settings.calculators))
        # The pool may grow to twice one owner's share. Half of it is reserved for owners who are using no process.
        self._all = asyncio.Semaphore(2 * settings.calculators)
        self._beyond_first = asyncio.Semaphore(settings.calculators)
        self._count, self._working = settings.calculators, 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for _ in range(self._settings.calculators):
            self._add()
        try:
            yield
        finally:
            for task in self._starting:
                task.cancel()

    @asynccontextmanager
    async def _turn(self, share: _Share, is_lengthy: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for semaphore in (share.lengthy, share.all)[not is_lengthy :]:
                await held.enter_async_context(semaphore)
            for semaphore in (self._beyond_first, self._all) if share.first.locked() else (share.first, self._all):
                await held.enter_async_context(semaphore)
            self._working += 1
            if self._working > self._count:
                self._count += 1
                self._add()
            try:
                yield
            finally:
                self._working -= 1

    async def answer(self, path: str, owner: str, body: bytes, deadline: HardLimit) -> Answer:
        max_wait = getattr(self._settings, deadline.wait_limit)
        try:
            async with asyncio.timeout(max_wait) as waiting, self._turn(self._shares[owner], deadline.lengthy):
                while not (process := await self._idle.get()).alive:
                    self._replace(process)
                waiting.reschedule(None)
                return await self._ask(process, path, owner, body, deadline)
        except TimeoutError:
            raise HTTPException(
                503,
                f"The service is busy: no compute process was free within {max_wait:g} s (the limit "
                f"{deadline.wait_limit}). Try again shortly.",
            ) from None

    async def _ask(self, process: _ComputeProcess, path: str, owner: str, body: bytes, deadline: HardLimit) -> Answer:
        answer = None
        try:
            async with asyncio.timeout(deadline.seconds):
                answer = await process.ask(path.encode(), owner.encode(), body)
            return answer
        except TimeoutError:
            raise deadline.refusal() from None
        except _BROKEN:
            log.warning("A compute process died while it answered %s.", path)
            message = "The process that worked on this request died, perhaps for lack of memory. Try less data."
            raise HTTPException(500, message) from None
        finally:
            if answer is None:
                self._replace(process)
            else:
                self._idle.put_nowait(process)

    def _replace(self, process: _ComputeProcess) -> None:
        process.kill()
        self._add()

    def _add(self) -> None:
        task = asyncio.create_task(self._start())
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _start(self) -> None:
        # One fork request at a time, because a full socket would block the event loop.
        async with self._forking:
            while True:
                try:
                    return self._idle.put_nowait(await self._fork())
                except (asyncio.IncompleteReadError, OSError) as error:
                    log.warning("A compute process did not start: %r", error)
                    await asyncio.sleep(0.5)

    async def _fork(self) -> _ComputeProcess:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2**20)
        try:
            with theirs:  # open until it has been received, or macOS may lose it
                socket.send_fds(self._fork_requests, [b"+"], [theirs.fileno()])
                async with asyncio.timeout(_GREETING_SECONDS):
                    (pid,) = GREETING.unpack(await reader.readexactly(GREETING.size))
        except BaseException:
            writer.transport.abort()
            raise
        return _ComputeProcess(pid, reader, writer)
