"""Every route that is answered at once, by its path; and every question to a finished job, by its name."""

from service.endpoints import analysis, conjugate, gaussian, models, pictures, probability

_TABLES = [conjugate.ENDPOINTS, probability.ENDPOINTS, gaussian.ENDPOINTS, models.ENDPOINTS]
ENDPOINTS = {endpoint.path: endpoint for table in _TABLES for endpoint in table}
_QUESTION_TABLES = [analysis.QUESTIONS, pictures.QUESTIONS]
QUESTIONS = {question.name: question for table in _QUESTION_TABLES for question in table}
MODEL_QUESTIONS = {name: question for name, question in QUESTIONS.items() if question.takes_fits}
