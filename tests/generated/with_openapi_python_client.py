"""Runs jobs through the package `generated`, which openapi-python-client wrote. The argument is the service's URL."""

import json
import sys

from generated import Client
from generated.api.draws import read_draws
from generated.api.jobs import list_jobs, read_job, submit_job
from generated.api.models import model_predict, publish_model
from generated.models import JobRequest, JobRequestDataType0, JobRequestKind, PredictRequest, PublishRequest

client = Client(sys.argv[1], raise_on_unexpected_status=True)
data = JobRequestDataType0.from_dict({"count": [3, 1, 4, 2]})
model = "rate ~ gamma(2, 1); count ~ poisson(rate)"
job = read_job.sync(
    submit_job.sync(client=client, body=JobRequest(model=model, data=data, seed=1)).id, client=client, wait=250
)
fit = submit_job.sync(client=client, body=JobRequest(kind=JobRequestKind.FIT, model=model, data=data), wait=250)
rate = job.result.parameters["rate"]
draws = read_draws.sync(job.id, client=client).draws["rate"]
answer = {"status": job.status, "mean": rate.mean, "mcse": rate.mcse, "draws": draws}
answer |= {
    "estimate": fit.result.parameters["rate"].estimate,
    "listed": list_jobs.sync(client=client).jobs[0].id == fit.id,
}
version = publish_model.sync("counts", client=client, body=PublishRequest(job=job.id)).version
predicted = model_predict.sync("counts", client=client, body=PredictRequest(steps=1))
answer |= {"predicted": predicted.expected["count[0]"].mean, "is_current": predicted.version == version}
print(json.dumps(answer))
