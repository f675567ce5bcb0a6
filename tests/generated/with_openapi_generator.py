"""Runs jobs through the package that openapi-generator wrote. The argument is the service's URL."""

import json
import sys

from openapi_client import (
    ApiClient,
    Configuration,
    DrawsApi,
    JobRequest,
    JobsApi,
    ModelsApi,
    PredictRequest,
    PublishRequest,
)

client = ApiClient(Configuration(host=sys.argv[1]))
jobs = JobsApi(client)
problem = {"model": "rate ~ gamma(2, 1); count ~ poisson(rate)", "data": {"count": [3, 1, 4, 2]}}
job = jobs.read_job(jobs.submit_job(JobRequest.from_dict(problem | {"seed": 1})).id, wait=250)
fit = jobs.submit_job(JobRequest.from_dict(problem | {"kind": "fit"}), wait=250)
rate = job.result.parameters["rate"]
draws = DrawsApi(client).read_draws(job.id).draws["rate"]
answer = {"status": job.status, "mean": rate.mean, "mcse": rate.mcse, "draws": draws}
answer |= {"estimate": fit.result.parameters["rate"].estimate, "listed": jobs.list_jobs().jobs[0].id == fit.id}
models = ModelsApi(client)
version = models.publish_model("counts", PublishRequest(job=job.id)).version
predicted = models.model_predict("counts", PredictRequest(steps=1))
answer |= {"predicted": predicted.expected["count[0]"].mean, "is_current": predicted.version == version}
print(json.dumps(answer))
