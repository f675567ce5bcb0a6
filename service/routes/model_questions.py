"""The routes for questions to a published model."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, create_model

from jobs.published import change_message
from service.compute import deadlines
from service.endpoints.catalogue import MODEL_QUESTIONS
from service.endpoints.question import MODEL_QUESTION_PATH, Question
from service.http.bodies import json_response, read_body
from service.http.errors import Answer, answer_to, problem_responses, response_from
from service.http.openapi import request_body
from service.jobs.model_indexes import ModelIndexes
from service.routes.dependencies import compute
from service.routes.models import Name, VersionQuery

router = APIRouter(prefix="/v1/models", tags=["models"], responses=problem_responses(404, 413, 422, 503))


async def _answer(request: Request, name: str, question: str, number: int | None, body: bytes) -> Answer:
    owner, indexes = request.scope["owner"], request.app.state.model_indexes
    assert isinstance(indexes, ModelIndexes)
    deadline = deadlines.for_published_question(request.app.state.backend.settings, len(body))
    asked = None
    while (version := (await indexes.get(owner, name)).version(number)) != asked:
        path = f"{MODEL_QUESTION_PATH} {question} {name} {version.number} {version.folder}"
        answer, asked = await compute(request, path, body, deadline), version
        if answer.status == 200:
            return Answer(200, b'%s,"version":%d}' % (answer.body[:-1], version.number))
        if answer.status == 404:  # it may have been replaced and deleted while the request waited
            indexes.forget(change_message(owner, name))
        else:
            break
    return answer


async def ask(request: Request, name: str, question: str, number: int | None) -> Response:
    started, owner = time.perf_counter(), request.scope["owner"]
    await request.app.state.model_indexes.get(owner, name)  # a name that does not exist must not become a label
    try:
        answer = await _answer(request, name, question, number, await read_body(request))
    except Exception as error:
        answer = answer_to(error)
    request.app.state.model_metrics.observe(owner, name, question, answer.status, time.perf_counter() - started)
    return json_response(answer.body) if answer.status == 200 else response_from(answer)


def _add_route(question: Question) -> None:
    async def post(request: Request, name: Name, query: Annotated[VersionQuery, Query()]) -> Response:
        return await ask(request, name, question.name, query.version)

    result: Any = question.result
    router.add_api_route(
        f"/{{name}}/{question.name}",
        post,
        methods=["POST"],
        name=f"model_{question.name}",
        summary=question.summary,
        description=f"{question.description} As for a job, with the `version` that answered.",
        response_model=create_model(
            f"Versioned{result.__name__}", __base__=result, version=(int, Field(description="The one that answered."))
        ),
        openapi_extra=request_body([question.request], {"example": question.example}),
    )


for _question in MODEL_QUESTIONS.values():
    _add_route(_question)
