"""A data folder on a small disk of its own, which Redis shares with the store."""

import subprocess
from contextlib import suppress

from tests.running_service import ENDLESS_JOB, QUICK_JOB, Service, eventually


def test_jobs_and_datasets_can_be_deleted_from_a_full_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
    with Service(tmp_path, "--workers", "1", "--data-dir", str(disk)) as service:
        job = service.run(QUICK_JOB | {"draws": 5000})
        dataset = service.client.post("/v1/datasets", content="x\n1\n").headers["location"]
        running = service.submit(ENDLESS_JOB)  # its reports fill the last page of Redis's file
        service.wait_until_running(running)
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        eventually(lambda: "No space left" in (disk / "redis/redis.log").read_text() or "MISCONF" in service.output)
        assert service.client.post("/v1/jobs", json=QUICK_JOB).status_code == 503
        assert service.client.delete(job["links"]["self"]).status_code == 204
        assert service.client.delete(dataset).status_code == 204
        assert service.client.get(job["links"]["self"]).status_code == 404
    subprocess.run(["umount", "--lazy", disk], check=True)
