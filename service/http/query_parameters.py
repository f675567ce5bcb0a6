"""Query parameters. An unknown one is refused, like an unknown field."""

from typing import Any

from pydantic import BaseModel, model_validator

from bayesd.core.errors import InputError, pointer_to
from service.http.validation import unknown_name


class QueryParameters(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in given:
            if name not in cls.model_fields:
                message = unknown_name("query parameter", name, list(cls.model_fields))
                raise InputError(message, pointer=pointer_to("query", name))
        return given
