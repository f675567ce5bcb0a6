"""The routes for questions to a finished job."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from service.compute import deadlines
from service.endpoints.catalogue import QUESTIONS
from service.endpoints.question import QUESTION_PATH, Question
from service.http.bodies import read_body
from service.http.errors import problem_responses, response_from
from service.http.openapi import request_body
from service.routes.dependencies import OwnedJob, compute

router = APIRouter(prefix="/v1/jobs", tags=["questions"], responses=problem_responses(404, 409, 413, 422, 503))


def _add_route(question: Question) -> None:
    media_type = question.result if isinstance(question.result, str) else "application/json"

    async def ask(request: Request, job_id: str, body: bytes) -> Response:
        deadline = deadlines.for_question(request.app.state.backend.settings, len(body))
        answer = await compute(request, f"{QUESTION_PATH} {question.name} {job_id}", body, deadline)
        return response_from(answer, question.headers, media_type)

    async def post(request: Request, record: OwnedJob) -> Response:
        return await ask(request, record.id, await read_body(request))

    async def get(request: Request, record: OwnedJob, query: Annotated[question.request, Query()]) -> Response:  # type: ignore[name-defined]
        return await ask(request, record.id, query.model_dump_json(exclude_unset=True, by_alias=True).encode())

    documented: dict[str, Any] = {"response_model": question.result}
    if isinstance(question.result, str):
        documented = {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}
    if question.example is not None:
        documented["openapi_extra"] = request_body([question.request], {"example": question.example})
    router.add_api_route(
        f"/{{id}}/{question.name}",
        get if question.example is None else post,
        methods=["GET" if question.example is None else "POST"],
        name="job_" + question.name.replace("/", "_").replace(".", "_"),
        summary=question.summary,
        description=question.description,
        **documented,
    )


for _question in QUESTIONS.values():
    _add_route(_question)
