"""Objects that the service stores under an id."""

from typing import Any

from bayesd_client.connection import Connection

Json = dict[str, Any]


class Stored:
    """A stored object. In a request, it is sent as its id."""

    _collection: str

    def __init__(self, connection: Connection, state: Json) -> None:
        self._connection = connection
        self._state = state
        self.id: str = state["id"]
        self._path = f"{self._collection}/{self.id}"

    def delete(self) -> None:
        """Removes it from the service."""
        self._connection.send("DELETE", self._path)


class Dataset(Stored):
    """An uploaded table. Pass it wherever a model's data go."""

    _collection = "/v1/datasets"

    def __init__(self, connection: Connection, state: Json) -> None:
        super().__init__(connection, state)
        self.rows: int = state["rows"]
        self.columns: list[Json] = state["columns"]
        self.assumed: Json = state["assumed"]
        self.warnings: list[Json] = state["warnings"]

    def __repr__(self) -> str:
        return f"<Dataset {self.id}: {self.rows} rows, {len(self.columns)} columns>"
