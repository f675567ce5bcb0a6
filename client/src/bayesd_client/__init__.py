"""A client for bayesd. The names below are the public surface; the modules are internal."""

from bayesd_client.answer import Answer
from bayesd_client.client import Client
from bayesd_client.errors import BayesdError, ConvergenceWarning, JobFailed, ServiceError, Unreachable
from bayesd_client.job import Job, Prediction
from bayesd_client.published import PublishedModel
from bayesd_client.regression import Regression
from bayesd_client.stored import Dataset

__all__ = [
    "Answer",
    "BayesdError",
    "Client",
    "ConvergenceWarning",
    "Dataset",
    "Job",
    "JobFailed",
    "Prediction",
    "PublishedModel",
    "Regression",
    "ServiceError",
    "Unreachable",
]
