"""The deadlines at which a compute process is killed. Where it can, the library stops by itself sooner."""

from typing import NamedTuple

from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from jobs.settings import Settings

_MARGIN_SECONDS = 2.0
_SECONDS_PER_BYTE = 0.5e-6  # for reading the body, several times what it takes on an idle machine
_FEW_ROWS_BYTES = 4096
_JOB_KINDS = {"/v1/fit": "fit", "/v1/bayes-factor": "comparison"}


class HardLimit(NamedTuple):
    seconds: float
    limit: str
    fix: str
    lengthy: bool = False
    wait_limit: str = "max_wait_seconds"  # the setting that bounds the wait for a compute process

    def refusal(self) -> InputError:
        return InputError(f"This takes too long to answer at once (the limit {self.limit}). {self.fix}")


def for_operation(path: str, size: int) -> HardLimit:
    kind = _JOB_KINDS.get(path)
    fix = f'Send it to POST /v1/jobs with "kind": "{kind}".' if kind else "Send a smaller problem."
    return _deadline("max_answer_seconds", LIMITS.max_answer_seconds, size, fix)


def for_batch(settings: Settings, size: int) -> HardLimit:
    batch = _deadline("max_batch_seconds", settings.max_batch_seconds, size, "Send it in smaller batches.")
    # The last entry may begin just before the time is up.
    return batch._replace(seconds=batch.seconds + for_operation("", size).seconds, lengthy=True)


def for_submission(settings: Settings, size: int) -> HardLimit:
    fix = "The job was still being checked. Simplify the model, or send less data."
    check = _deadline("max_check_seconds", settings.max_check_seconds, size, fix)
    # A burst of submissions is ordinary use, and the last of them must wait until all the others are checked.
    return check._replace(lengthy=True, wait_limit="max_backlog_seconds")


def for_question(settings: Settings, size: int) -> HardLimit:
    fix = "Ask about fewer quantities or rows, or run the job again with fewer `draws`."
    return _deadline("max_question_seconds", settings.max_question_seconds, size, fix)._replace(lengthy=True)


def for_published_question(settings: Settings, size: int) -> HardLimit:
    """A few rows must not wait behind the owner's submissions and uploads."""
    return for_question(settings, size)._replace(lengthy=size > _FEW_ROWS_BYTES, fix="Send a `prediction` job.")


def for_publishing(settings: Settings) -> HardLimit:
    fix = "Raise that limit, or give `publish` in the job's request."
    return _deadline("max_export_seconds", settings.max_export_seconds, 0, fix)._replace(lengthy=True)


def for_export(settings: Settings) -> HardLimit:
    export = _deadline("max_export_seconds", settings.max_export_seconds, 0, "Download fewer draws with `thin`.")
    return export._replace(lengthy=True)


def for_upload(settings: Settings) -> HardLimit:
    upload = _deadline("max_upload_seconds", settings.max_upload_seconds, 0, "Send it as Parquet, or send less.")
    return upload._replace(lengthy=True)


def _deadline(name: str, seconds: float, size: int, fix: str) -> HardLimit:
    return HardLimit(seconds + _MARGIN_SECONDS + _SECONDS_PER_BYTE * size, f"{name}, {seconds:g} s", fix)
