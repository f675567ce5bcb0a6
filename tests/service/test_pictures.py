"""Plots and the report, over HTTP."""

import io
import re
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.running_service import QUICK_JOB

EVIDENCE_JOB = {"kind": "evidence", "model": "rate ~ gamma(2, 1); y ~ poisson(rate)", "data": {"y": [2, 4, 3, 1]}}


@pytest.mark.parametrize("request_body", [QUICK_JOB, EVIDENCE_JOB | {"seed": 1}], ids=["mcmc", "evidence"])
def test_a_job_has_plots_and_a_report(service, client, request_body):
    job = service.run(request_body)
    path = job["links"]["self"]
    for name in ("trace", "corner", "predictive"):
        png, svg = (client.get(f"{path}/plots/{name}.{ending}").raise_for_status() for ending in ("png", "svg"))
        assert (png.headers["content-type"], svg.headers["content-type"]) == ("image/png", "image/svg+xml")
        assert Image.open(io.BytesIO(png.content)).width > 600
        assert ElementTree.fromstring(svg.content).tag.endswith("svg")
    page = client.get(f"{path}/report").raise_for_status()
    assert page.headers["content-type"].startswith("text/html")
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert re.findall(r'(?:src|href)="(.{5})', page.text) == ["data:"] * (
        3 if request_body is QUICK_JOB else 4
    )  # counts have a check
    for name, summary in job["result"]["parameters"].items():
        shown = re.search(rf"{re.escape(name)}</th><td>(.*?)<", page.text)[1]
        assert abs(float(shown) - summary["mean"]) <= summary["mcse"] / 2


def test_options_choose_what_is_drawn(service, client):
    path = service.run(QUICK_JOB)["links"]["self"]
    chosen = client.get(f"{path}/plots/trace.svg", params={"variables": "a[treated]"}).text
    assert "a[treated]" in chosen and "a[control]" not in chosen
    for query, advice in [("corner.png?variables=sigm", "`sigma`"), ("predictive.png?x=age", "`arm`")]:
        refusal = client.get(f"{path}/plots/{query}")
        assert refusal.status_code == 422 and advice in refusal.json()["detail"]


def test_a_model_without_data_still_has_a_report(service, client):
    path = service.run({"model": "a ~ normal(0, 1)", "draws": 100, "seed": 1})["links"]["self"]
    assert client.get(f"{path}/plots/predictive.png").status_code == 422
    assert "Not drawn. The model observes nothing" in client.get(f"{path}/report").text
