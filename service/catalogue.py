"""Every route that is answered at once, by its path; and every question to a finished job, by its name."""

from typing import Any

from service.operations import Operation
from service.questions import Question
from service.routes import analysis, conjugate, gaussian, models, pictures, probability

_TABLES: list[Any] = [conjugate.OPERATIONS, probability.OPERATIONS, gaussian.OPERATIONS, models.OPERATIONS]
OPERATIONS: dict[str, Operation[Any]] = {operation.path: operation for table in _TABLES for operation in table}
_QUESTION_TABLES = [analysis.QUESTIONS, pictures.QUESTIONS]
QUESTIONS: dict[str, Question] = {question.name: question for table in _QUESTION_TABLES for question in table}
