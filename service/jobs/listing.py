"""An owner's jobs, filtered, a page at a time."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import Field, model_validator

from bayesd.datasets.rows import label_text
from jobs.backend import Backend
from jobs.records import Record, Status
from service.http.query_parameters import QueryParameters
from service.jobs.view import JobPage, KindName, overview

METADATA_PREFIX = "metadata."
_MAX_SEARCHED = 100_000
_AT_ONCE = 500


class Listing(QueryParameters):
    status: list[Status] = Field([], description="Only the jobs with any of these.")
    kind: list[KindName] = Field([])
    converged: list[bool] = Field([], description="Only the jobs whose result has this `converged`.")
    created_after: list[datetime] = Field([], description="In UTC unless it has a zone, whose + is written %2B.")
    created_before: list[datetime] = Field([])
    parts: bool = Field(True, description="Whether to list child jobs.")
    limit: int = Field(50, ge=1, le=1000, description="Jobs on a page.")
    cursor: int | None = Field(None, ge=0, lt=2**53, description="The `next_cursor` of the page before.")

    @model_validator(mode="before")
    @classmethod
    def _without_metadata(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if not name.startswith(METADATA_PREFIX)}


def _in_utc(moments: list[datetime]) -> list[datetime]:
    return [moment if moment.tzinfo else moment.replace(tzinfo=UTC) for moment in moments]


def _has(metadata: dict[str, Any], key: str, texts: list[str]) -> bool:
    value = metadata.get(key)
    return key in metadata and (json.dumps(value) in texts or label_text(value) in texts)


def page_of_jobs(backend: Backend, owner: str, query: Listing, metadata: Mapping[str, list[str]]) -> JobPage:
    after, before = min(_in_utc(query.created_after), default=None), max(_in_utc(query.created_before), default=None)

    def matches(record: Record) -> bool:
        return (
            (not query.status or record.status in query.status)
            and (not query.kind or record.kind in query.kind)
            and (query.parts or not record.whole)
            and (not after or record.created_at > after)
            and (not before or record.created_at < before)
            and all(_has(record.metadata, key, texts) for key, texts in metadata.items())
            and (not query.converged or record.converged in query.converged)
        )

    index, cursor, found = query.status[0] if len(query.status) == 1 else None, query.cursor, list[Record]()
    count, searched = query.limit + 1, 0
    while searched < _MAX_SEARCHED and len(found) <= query.limit:
        records = backend.records.newest(owner, index, before=cursor, count=count)
        found += filter(matches, records)
        if not records or (after and records[-1].created_at <= after):
            cursor = None
            break
        cursor, searched, count = records[-1].sequence, searched + count, _AT_ONCE
    page = found[: query.limit]
    cursor = page[-1].sequence if found[query.limit :] else cursor
    return JobPage(jobs=[overview(record, backend) for record in page], next_cursor=str(cursor) if cursor else None)
