"""A Redis, an API and two machines' workers on loopback, each of which can be killed and started again."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from redis import Redis

from benchmarks.receiver import Receiver
from benchmarks.relay import Relay
from benchmarks.server import STOP_SECONDS, free_port
from service.process.private_redis import PERSISTENCE

MACHINES = ("near", "far")  # the far one reaches Redis through the relay


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        redis_port, api_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{api_port}"
        self.redis = Redis(port=redis_port, host="127.0.0.1", decode_responses=True)
        self.relay = Relay(redis_port)
        programs = Path(sys.executable).parent
        direct, relayed = (f"--redis-url=redis://127.0.0.1:{port}" for port in (redis_port, self.relay.port))
        # Never rewritten, the append-only file is a history of every change.
        history = (*PERSISTENCE, "--auto-aof-rewrite-percentage", "0")
        self._commands = {
            "redis": ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), *history],
            "api": [f"{programs}/bayesd", "serve", f"--port={api_port}", "--workers=0", direct],
            "near": [f"{programs}/bayesd-worker", "--workers=2", direct],
            "far": [f"{programs}/bayesd-worker", "--workers=1", relayed],
        }
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("BAYESD_")}
        self._environment |= {"BAYESD_CHECKPOINT_SECONDS": "0.2", "BAYESD_CALCULATORS": "2", "BAYESD_THREADS": "1"}
        self.receiver = Receiver()
        self._environment["BAYESD_CALLBACK_HOSTS"] = self.receiver.host
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        for name in self._commands:
            self._start(name)

    def kill_and_restart(self, name: str) -> None:
        self._processes[name].kill()
        self._processes[name].wait()
        self._start(name)

    def workers(self, machine: str) -> list[psutil.Process]:
        return psutil.Process(self._processes[machine].pid).children()

    def latest_attempt(self, machine: str, worker: psutil.Process) -> tuple[str, int] | None:
        lines = [line for line in self.log(machine).split("\n")[:-1] if f'begins in worker {worker.pid}"' in line]
        entry = json.loads(lines[-1]) if lines else None
        return (entry["job_id"], int(entry["message"].split()[1])) if entry else None

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def stop(self) -> list[str]:
        """Gives the command lines of the processes that are then still at work in the folder."""
        self.relay.is_whole.set()
        for process in reversed(self._processes.values()):
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
        self.relay.close()
        self.redis.close()
        deadline = time.monotonic() + STOP_SECONDS
        while (strays := self._in_folder()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return strays

    def _in_folder(self) -> list[str]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.folder):
                    found.append(" ".join(process.cmdline()))
        return found

    def _start(self, name: str) -> None:
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                self._commands[name], cwd=self.folder, env=self._environment, stdout=log, stderr=log
            )
