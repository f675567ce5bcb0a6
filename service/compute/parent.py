"""The parent of the compute processes. It loads the library once, and forks one for each socket that the API sends."""

import os
import signal
import socket
from contextlib import suppress
from importlib import import_module

from pydantic_core import to_json

from bayesd.entry_points.stored_evidence import load_loops
from jobs.backend import Backend
from jobs.settings import Settings
from service.compute.batch import BATCH_PATH, answer_batch
from service.compute.model_cache import ModelCache
from service.compute.wire import ANSWER, GREETING, TASK
from service.endpoints.catalogue import ENDPOINTS, QUESTIONS
from service.endpoints.question import MODEL_QUESTION_PATH, QUESTION_PATH
from service.export.request import EXPORT_PATH, ExportTask
from service.export.with_model import write_export
from service.http.errors import Answer, answer_to
from service.jobs.chain_import import IMPORT_PATH, import_chains
from service.jobs.publishing import PUBLISH_PATH, Publication, publish
from service.jobs.submission import SUBMISSION_PATH, Submission, submit
from service.jobs.upload import UPLOAD_PATH, upload, warm_up_uploads

# Enough to give the API priority. More would starve requests while jobs use all the cores.
_NICENESS = 3


def _answer(path: str, body: bytes, owner: str, backend: Backend, cache: ModelCache) -> Answer:
    finished, datasets = backend.finished_jobs(owner), backend.datasets(owner)
    open_job = finished.open
    try:
        if path.startswith(MODEL_QUESTION_PATH):
            _, name, model, number, folder = path.split(" ")
            fits = cache.fits(backend.published_models(owner), model, int(number), folder)
            return Answer(200, QUESTIONS[name].answer(fits, body, datasets.open))
        if path.startswith(SUBMISSION_PATH):
            return Answer(200, submit(Submission.from_path(path), body, owner, backend))
        if path.startswith(QUESTION_PATH):
            _, name, job_id = path.split(" ")
            subject = finished.fits(job_id) if QUESTIONS[name].takes_fits else open_job(job_id)
            return Answer(200, QUESTIONS[name].answer(subject, body, datasets.open))
        if path.startswith(PUBLISH_PATH):
            return Answer(200, publish(Publication(*path.split(" ")[1:]), body, owner, backend))
        if path == EXPORT_PATH:
            return Answer(200, write_export(ExportTask.model_validate_json(body), finished))
        if path == IMPORT_PATH:
            return Answer(200, import_chains(body, owner, backend))
        if path == UPLOAD_PATH:
            return Answer(200, upload(body, datasets))
        if path == BATCH_PATH:
            return Answer(200, answer_batch(body, backend.settings, open_job, datasets.open))
        return Answer(200, ENDPOINTS[path].answer(body, open_job, datasets.open))
    except Exception as error:
        return answer_to(error)


def _serve(connection: socket.socket, settings: Settings) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.nice(_NICENESS)
    backend, cache = Backend(settings, client_waits=True), ModelCache(settings.model_cache_mb)
    with suppress(ConnectionError), connection.makefile("rb") as tasks:
        connection.sendall(GREETING.pack(os.getpid()))
        while header := tasks.read(TASK.size):
            path, owner, body = map(tasks.read, TASK.unpack(header))
            status, content = _answer(path.decode(), body, owner.decode(), backend, cache)
            connection.sendall(ANSWER.pack(status, len(content)) + content)
            del body, content  # an idle process should not hold on to them


def warm_up() -> None:
    for endpoint in ENDPOINTS.values():
        with suppress(Exception):  # low limits may refuse an example
            endpoint.answer(to_json(endpoint.example))
    load_loops()
    warm_up_uploads()
    for module in ("scipy.stats", "jobs.prediction_plan"):  # which the API does without
        import_module(module)


def fork_compute_processes(fork_requests: socket.socket, settings: Settings) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps them
    while True:
        _, (descriptor,), _, _ = socket.recv_fds(fork_requests, 1, 1)
        with socket.socket(fileno=descriptor) as connection:
            if os.fork() == 0:
                fork_requests.close()
                return _serve(connection, settings)
