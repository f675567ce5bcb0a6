"""`bayesd serve`: starts Redis, the compute processes, the workers and the API, and stops them in reverse order."""

import logging
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack
from typing import Any

import uvicorn

from jobs.command_line import loading
from jobs.connection import require_channels
from jobs.settings import Settings
from service.http.protocol import IgnoringUpgrades
from service.process.child import Child
from service.process.private_redis import private_redis

_OPEN_FILES = 10_240  # the most that macOS allows by default
log = logging.getLogger(__name__)


def server_config(app: Any) -> uvicorn.Config:
    return uvicorn.Config(app, http=IgnoringUpgrades, log_config=None, access_log=False, timeout_graceful_shutdown=3)


class _Server(uvicorn.Server):
    def __init__(self, app: Any, children: list[Child]) -> None:
        super().__init__(server_config(app))
        self._app = app
        self._children = children

    async def on_tick(self, counter: int) -> bool:
        for child in self._children:
            child.keep_running()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.watcher.release_all()
        await super().shutdown(sockets)


def run_service(settings: Settings) -> None:
    # uvicorn raises a stop signal again once it has finished, and the children must still be stopped in order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    _allow_many_connections()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        children = []
        if settings.redis_url is None:
            settings.redis_dir = settings.data_dir.absolute() / "redis"
            try:
                settings.redis_url, redis = stack.enter_context(private_redis(settings.redis_dir))
            except OSError as error:
                raise SystemExit(f"Cannot use the data folder: {error}. Give another --data-dir.") from None
            settings.apply()
            children.append(redis)
        require_channels(settings.redis_url)
        # Without this, macOS aborts a forked process that first touches a system framework.
        os.environ["OBJC_DISABLE_INITIALIZE_FORK_SAFETY"] = "YES"
        if settings.workers:
            # -P: a folder named `jobs` or `worker` in the current directory must not be imported.
            supervisor = Child("The workers' supervisor", [sys.executable, "-P", "-m", "worker"])
            stack.callback(supervisor.stop)
            children.append(supervisor)
        with loading():  # imported late: NumPy needs the settings applied first, and the workers can load meanwhile
            from service.app import create_app
            from service.compute.pool import ComputePool
        compute_pool = ComputePool(settings)
        stack.callback(compute_pool.parent.stop)
        children.append(compute_pool.parent)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Listening on http://%s:%d (try /docs). Ctrl-C stops.", host, listener.getsockname()[1])
        _Server(create_app(settings, compute_pool), children).run([listener])


def _allow_many_connections() -> None:
    """Each waiting client holds a file descriptor, and the usual allowance is 1,024 or fewer."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if most == resource.RLIM_INFINITY else min(_OPEN_FILES, most)
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SystemExit(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None
