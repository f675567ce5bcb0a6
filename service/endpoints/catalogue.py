"""Every route that is answered at once, by its path; and every question to a finished job, by its name."""

from typing import Any

from service.endpoints import analysis, conjugate, gaussian, models, pictures, probability
from service.endpoints.endpoint import Endpoint
from service.endpoints.question import Question

_TABLES: list[Any] = [conjugate.ENDPOINTS, probability.ENDPOINTS, gaussian.ENDPOINTS, models.ENDPOINTS]
ENDPOINTS: dict[str, Endpoint[Any]] = {endpoint.path: endpoint for table in _TABLES for endpoint in table}
_QUESTION_TABLES = [analysis.QUESTIONS, pictures.QUESTIONS]
QUESTIONS: dict[str, Question] = {question.name: question for table in _QUESTION_TABLES for question in table}
