"""Redis and the file store, which are all that the processes of one service share."""

import logging
import secrets
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
from redis import ResponseError
from redis.lock import Lock

from bayesd.analysis.prior_from import with_carried_priors
from bayesd.core.draws import Draws
from bayesd.core.long_run import RunResult, random_seed
from bayesd.core.problem import Problem
from bayesd.datasets.attach import with_datasets
from jobs.callbacks import allowed_url
from jobs.connection import connect
from jobs.datasets import Datasets
from jobs.durability import AppendOnlyLog
from jobs.extension import Extension, plan_extension
from jobs.finished import FinishedJobs, files_of
from jobs.kinds import KINDS
from jobs.migrations import migrated
from jobs.netcdf import write_netcdf
from jobs.packed import MIN_BYTES_TO_PACK, pack
from jobs.published import PublishedModels
from jobs.queue import Tickets
from jobs.records import Idempotency, NewJob, QueueFull, Record, Records
from jobs.refit import Refit, refitted
from jobs.requests import packed_fields, shared_tables
from jobs.retention import Retention
from jobs.settings import Settings
from jobs.spec import JobSpec, Plan, Sources
from jobs.store import Attempt, Store

# Added to the time limit for checking a job. By then the submitting process has certainly been stopped.
_WRITING_SECONDS = 600
_OF_PARENT_ALONE = ("keep_seconds", "callback_url", "publish")
_LOCK_SECONDS = 60  # after which the lock of a killed process expires

log = logging.getLogger(__name__)


class Backend:
    def __init__(self, settings: Settings, *, client_waits: bool = False) -> None:
        assert settings.redis_url, "a command finds or starts Redis first"
        self.settings = settings
        self.redis_url = settings.redis_url
        self.redis = connect(self.redis_url, client_waits=client_waits)
        self.tickets = Tickets(self.redis)
        self.redis_log = AppendOnlyLog(settings.redis_dir)
        self.records = Records(self.redis, self.tickets, self.redis_log, settings.max_queued_jobs)
        self.store = Store(settings.storage_location)
        self.retention = Retention(self.redis, settings)

    def finished_jobs(self, owner: str) -> FinishedJobs:
        return FinishedJobs(self.records, self.store, owner)

    def datasets(self, owner: str) -> Datasets:
        return Datasets(self.store, owner, self.settings.max_datasets, self.settings.max_dataset_bytes, self._lock)

    def published_models(self, owner: str) -> PublishedModels:
        return PublishedModels(self.store, self.redis, self.settings, owner)

    def _lock(self, name: str) -> Lock:
        return self.redis.lock(f"bayesd:lock:{name}", timeout=_LOCK_SECONDS, raise_on_release_error=False)

    def submit(
        self, spec: JobSpec, owner: str, idempotency: Idempotency | None = None, parent: str | None = None
    ) -> Record:
        """Check a job, store its request with the seed filled in, and queue it with its child jobs."""
        seed = random_seed() if spec.seed is None else spec.seed
        kind, datasets, finished = KINDS[spec.kind], self.datasets(owner), self.finished_jobs(owner)
        spec = spec if kind.reads_dataset else with_datasets(spec, datasets.open)
        spec = with_carried_priors(spec, finished.open)
        with ExitStack() as opened:
            sources = Sources(finished.open, finished.fits, datasets.open_arrow, self.published_models(owner), opened)
            plan = kind.plan(spec.model_copy(update={"kind": spec.kind, "seed": seed}), sources)
            return self._queue(replace(plan, parent=parent), owner, idempotency)

    def extend(self, job_id: str, extension: Extension, owner: str, idempotency: Idempotency | None) -> Record:
        earlier = self.finished_jobs(owner).open(job_id)
        with files_of(job_id, self.records):
            spec = self.read_spec(job_id, earlier.kind)
        return self._queue(plan_extension(extension, earlier, spec), owner, idempotency)

    def refit(self, job_id: str, refit: Refit, owner: str, idempotency: Idempotency | None) -> Record:
        with files_of(job_id, self.records):
            spec = self._spec_as_sent(job_id, self.finished_jobs(owner).record(job_id).kind)
        return self.submit(refitted(spec, refit, self.datasets(owner).open), owner, idempotency, job_id)

    def add_finished(
        self, spec: JobSpec, result: RunResult, draws: Draws, owner: str, idempotency: Idempotency | None
    ) -> Record:
        """Store a job that needs no worker."""

        def write_outcome(job_id: str) -> None:
            with self.store.writing_draws(attempt := Attempt(job_id, 1)) as file:
                write_netcdf(draws, file)
            self.store.write_result(attempt, result.model_dump_json().encode())

        return self._queue(Plan(spec, outcome=(result.converged, write_outcome)), owner, idempotency)

    def _queue(self, plan: Plan, owner: str, idempotency: Idempotency | None) -> Record:
        self.retention.check(plan.spec.keep_seconds, "/keep_seconds")
        if plan.spec.callback_url is not None:
            allowed_url(plan.spec.callback_url, self.settings)
        if name := getattr(plan.spec, "publish", None):
            self.published_models(owner).check_quota(name)
        for child in plan.parts.values():
            if inherited := [option for option in _OF_PARENT_ALONE if getattr(child.spec, option, None)]:
                child.spec = child.spec.model_copy(update=dict.fromkeys(inherited))
        job_id, child_ids = _new_id(), {name: _new_id() for name in plan.parts}
        plans = {job_id: plan} | {child_ids[name]: child for name, child in plan.parts.items()}
        try:
            for planned_id, planned in plans.items():
                self.records.expect_files(planned_id, self.settings.max_check_seconds + _WRITING_SECONDS)
                self._keep(planned_id, planned, self.finished_jobs(owner))
        except Exception:
            self._discard(plans)
            raise
        children = {name: _new_job(child_id, plans[child_id]) for name, child_id in child_ids.items()}
        try:
            # After a Redis error the job may exist anyway, so the files stay and the sweep decides.
            record = self.records.create(_new_job(job_id, plan), owner, children, idempotency)
        except QueueFull:
            self._discard(plans)
            raise
        if record.id != job_id:  # a repeat of this request created the job first
            self._discard(plans)
        return record

    def _discard(self, job_ids: Iterable[str]) -> None:
        with suppress(OSError):  # the sweep tries again
            for job_id in job_ids:
                self.store.delete_job(job_id)

    def _keep(self, job_id: str, plan: Plan, finished: FinishedJobs) -> None:
        request = plan.spec.model_dump_json(exclude_unset=True, fallback=np.ndarray.tolist).encode()
        self.store.write_request(job_id, request)
        if len(request) >= MIN_BYTES_TO_PACK and isinstance(plan.spec, Problem):
            with self.store.writing_packed_request(job_id) as file:
                pack(plan.spec, file)
        if plan.inputs is not None:
            self.store.write_inputs(job_id, plan.inputs.model_dump_json(fallback=np.ndarray.tolist).encode())
        for name, write in plan.files.items():
            with self.store.writing_working_file(job_id, name) as file:
                write(file)
        if plan.outcome is not None:
            plan.outcome[1](job_id)
        if plan.chains_of is not None:
            finished.copy_draws(plan.chains_of, to=job_id)

    def read_spec(self, job_id: str, kind: str) -> JobSpec:
        """A job's request, with the meaning that it had when it was accepted."""
        spec, record = self._spec_as_sent(job_id, kind), self.records.get(job_id)
        return migrated(spec, record.format) if record else spec

    def _spec_as_sent(self, job_id: str, kind: str) -> JobSpec:
        if fields := packed_fields(self.store, job_id):
            spec = KINDS[kind].spec.model_validate(fields)
        else:
            spec = KINDS[kind].spec.model_validate_json(self.store.read_request(job_id))
        if (record := self.records.get(job_id)) and (tables := shared_tables(self.store, record)):
            return spec.model_copy(update={"data": vars(spec)["data"] | tables})
        return spec

    def delete(self, record: Record, why: str = "on request") -> None:
        job_id = record.id
        # Deleting the records first stops a running attempt, and lists the files for the sweep in case any remain.
        try:
            child_ids = self.records.delete(job_id)
        except ResponseError as error:
            if "MISCONF" not in str(error):
                raise
            # Redis's disk is full, and the store may be on the same disk. Redis retries its write every second.
            self._discard((*(record.parts or {}).values(), job_id))
            time.sleep(1.5)
            child_ids = self.records.delete(job_id)
        self._discard((*child_ids, job_id))
        log.info("A job was deleted %s", why, extra={"job_id": job_id, "owner": record.owner})


def _new_id() -> str:
    return secrets.token_hex(12)


def _new_job(job_id: str, plan: Plan) -> NewJob:
    spec = plan.spec
    return NewJob(
        job_id,
        spec.kind,
        spec.metadata,
        spec.max_seconds,
        extends=plan.extends,
        each=getattr(spec, "each", None),
        keep_seconds=spec.keep_seconds,
        callback_url=spec.callback_url,
        parent=plan.parent,
        publish=getattr(spec, "publish", None),
        converged=plan.outcome and int(plan.outcome[0]),
    )
