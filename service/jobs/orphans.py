"""Finds jobs that are in the store but not in Redis, which is the sign of a mismatched restore."""

from jobs.backend import Backend
from jobs.occasional import Occasional


class Orphans:
    def __init__(self, backend: Backend) -> None:
        self._find = Occasional(lambda: backend.records.unknown(backend.store.job_ids()), list[str]())

    def warnings(self) -> list[str]:
        if not (found := self._find()):
            return []
        return [
            f"The store holds jobs that Redis does not know: {len(found):,}. Check that both are this service's, "
            "and restored from the same backup; with `appendonly yes`, Redis ignores a restored dump.rdb."
        ]
