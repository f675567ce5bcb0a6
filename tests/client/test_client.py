import json
import re
import runpy
import shlex
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import bayesd_client
import numpy as np
import pandas as pd
import psutil
import pytest
from bayesd_client import Client, ConvergenceWarning, JobFailed, Prediction, PublishedModel, ServiceError
from bayesd_client.command import main
from bayesd_client.encoding import encode
from scipy import stats

from tests.running_service import ENDLESS_JOB, ROOT, eventually, has_ended

MODEL = "rate ~ gamma(2, 1)\ncount ~ poisson(rate)"
DATA = {"count": np.array([3, 1, 4, 2])}
POSTERIOR = stats.gamma(12, scale=1 / 5)
MANUAL = (ROOT / "docs/client.md").read_text()


@pytest.mark.parametrize(
    ("data", "sent"),
    [
        ({"x": np.array([[1, np.nan]], np.float32), "n": np.int64(3)}, {"x": [[1, None]], "n": 3}),
        ({"x": np.ma.array([1, 2], mask=[0, 1]), "y": np.ones(1, np.longdouble)}, {"x": [1, None], "y": [1]}),
        ({"t": np.array(["2020-01-02", "NaT"], "datetime64[ns]")}, {"t": ["2020-01-02", None]}),
        (np.array([(1, "a")], [("x", int), ("g", "U1")]), {"x": [1], "g": ["a"]}),
        (pd.DataFrame({"g": pd.Categorical(["b", None]), "dtype": [1, 2]}), {"g": ["b", None], "dtype": [1, 2]}),
        (pd.DataFrame({"n": pd.array([1, None]), "s": pd.array([None, "a"])}), {"n": [1, None], "s": [None, "a"]}),
        ({"X": pd.DataFrame({"a": [1, 2], "b": [3.5, None]})}, {"X": [[1, 3.5], [2, None]]}),
        ({"g": pd.Categorical([7, 5]), "y": pd.Series([1, 2], name="y")}, {"g": [7, 5], "y": [1, 2]}),
        (pd.DataFrame({"id": pd.array([2**53 + 1, None]), "y": [0.5, 1]}), {"id": [2**53 + 1, None], "y": [0.5, 1]}),
        ({"id": [Decimal(2**53 + 1), Decimal("0.5"), Decimal("NaN")]}, {"id": [2**53 + 1, 0.5, None]}),
    ],
)
def test_arrays_and_frames_become_json(data, sent):
    assert json.loads(encode({"data": data})) == {"data": sent}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"count": np.array([np.inf])}, "/data/count holds an infinity"),
        ({"count": {1}}, "/data/count holds a set"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        ("counts.csv", "client.upload"),
    ],
)
def test_data_that_cannot_be_sent_are_named(bayesd, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bayesd.check(MODEL, data)


def test_importing_brings_no_numerical_library():
    script = "import sys, bayesd_client.command; print({'numpy', 'pandas', 'arviz', 'bayesd'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "client/src", text=True) == "set()\n"


def test_a_job_answers_questions(bayesd):
    job = bayesd.sample(MODEL, DATA, seed=1)
    rate = job.parameters["rate"]
    assert rate["mean"] == pytest.approx(POSTERIOR.mean(), abs=4 * rate["mcse"])
    assert str(job).splitlines()[1].split()[:2] == ["rate", f"{rate['mean']:.3f}"]
    np.testing.assert_array_equal(job.to_arviz().posterior["rate"], job.draws(["rate"])["rate"])
    assert np.shape(job.extend(draws=50).draws()["rate"])[1] == np.shape(job.draws()["rate"])[1] + 50

    high = job.query({"high": "rate > 3"})["quantities"]["high"]
    assert high["mean"] == pytest.approx(POSTERIOR.sf(3), abs=4 * high["mcse"])
    assert len(job.region("rate", "sin(5 * rate)")["contours"]) == 2
    assert all("warnings" in answer for answer in (job.loo(), job.sensitivity(), job.checks(), job.predict()))

    evidence = bayesd.evidence(job, seed=1)
    exact = stats.gamma(2).logpdf(2) + stats.poisson(2).logpmf(DATA["count"]).sum() - POSTERIOR.logpdf(2)
    assert evidence.result["log_evidence"] == pytest.approx(exact, abs=4 * evidence.result["error"])
    assert "log evidence" in str(evidence)

    job.delete()
    with pytest.raises(ServiceError) as caught:
        bayesd.job(job.id)
    assert caught.value.status == 404


def test_a_precise_number_keeps_its_digits(bayesd):
    job = bayesd.fit("t ~ normal(2450000, 100); y ~ normal(t, 0.002)", {"y": [2450001.2345]})
    assert str(job).splitlines()[1].split()[:3] == ["t", "2450001.23450", "0.00200"]


def test_a_short_run_warns_at_the_callers_line(bayesd):
    with pytest.warns(ConvergenceWarning) as caught:
        job = bayesd.sample(MODEL, DATA, draws=10, seed=1)
    assert caught[0].filename == __file__
    assert job.result["warnings"][0]["message"] in str(caught[0].message)


def test_waiting_shows_progress_and_ends_with_a_timeout_or_a_cancellation(service, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Client(service.url) as bayesd:
        job = bayesd.sample(**ENDLESS_JOB, wait=False)
        with pytest.raises(TimeoutError):
            job.wait(0.1)
        assert re.search(r"\r\[[# ]+\] +\d+% \w+", capsys.readouterr().err)
        with pytest.raises(JobFailed, match="cancelled"):
            job.cancel().wait()


def test_a_failed_job_raises_the_services_message(bayesd, service):
    job = bayesd.compare({"a": MODEL, "b": MODEL}, DATA, wait=False, method="nested", live_points=20_000)
    parts = eventually(lambda: bayesd.call("GET", f"/v1/jobs/{job.id}")["parts"])
    bayesd.job(parts["b"]).cancel()
    with pytest.raises(JobFailed) as caught:
        job.wait()
    assert caught.value.code == "part_failed"
    assert service.client.get(f"/v1/jobs/{job.id}").json()["error"]["message"] in str(caught.value)


def test_the_command_reports_by_its_exit_status(service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAYESD_URL", service.url)
    Path("counts.csv").write_text("count\n3\n1\n4\n2\n")
    Path("good.txt").write_text(MODEL)
    Path("bad.txt").write_text(MODEL.replace("poisson", "poison"))

    assert main(["good.txt", "counts.csv", "--draws", "10", "--seed", "1"]) == 3
    assert "NOT CONVERGED" in capsys.readouterr().out
    assert main(["bad.txt", "counts.csv"]) == 1
    message, line, caret = capsys.readouterr().err.splitlines()
    assert message.startswith("bad.txt:2:9: ")
    assert line[caret.index("^") :] == "poison(rate)"
    assert main(["good.txt", "absent.csv"]) == 1
    assert "absent.csv" in capsys.readouterr().err


def test_the_manuals_examples_work(service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAYESD_URL", service.url)
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", MANUAL, re.M | re.S)), {})
    assert "best: line" in capsys.readouterr().out
    assert Path("corner.png").read_bytes().startswith(b"\x89PNG")

    write_model, run = re.findall(r"^```sh\n(.*?)^```", MANUAL, re.M | re.S)[0].splitlines()
    subprocess.run(write_model, shell=True, check=True)
    assert main(shlex.split(run)[1:]) == 0
    assert "Converged." in capsys.readouterr().out
    assert "<html" in Path("line.html").read_text()


def test_the_manual_names_the_whole_public_surface():
    names = [
        *bayesd_client.__all__,
        *(name for name in dir(Client) + dir(Prediction) + dir(PublishedModel) if not name.startswith("_")),
    ]
    assert [name for name in names if not re.search(rf"`{name}\b", MANUAL)] == []


def shoppers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": ["<b>new", "old"] * 30, "shop": [uuid.UUID(int=n % 3) for n in range(60)]})
    return frame.assign(spent=rng.normal(20, 1, 60) + 3 * (frame.arm == "old"), email="a@example.org", odd=object())


def test_a_formula_on_a_frame_gives_a_sentence_and_sends_only_what_it_names(bayesd):
    frame = shoppers()
    fit = bayesd.regress("spent ~ arm + (1 | shop)", frame, seed=1)
    assert set(fit.request["data"]) == {"spent", "arm", "shop"} and list(fit.sentences) == ["arm"]
    assert "Where arm is old and not <b>new" in str(fit) and "<b>" not in fit._repr_html_()
    gap = frame.groupby("arm").spent.mean().diff().iloc[1]
    assert fit.effects("arm").to_frame()["difference.mean"][1] == pytest.approx(gap, abs=0.05)
    assert fit.to_frame().loc["b_arm_old", "mean"] == pytest.approx(fit.draws_frame()["b_arm_old"].mean())
    assert len(fit.predict(frame.head(2).drop(columns="spent")).to_frame()) == 2
    folds = fit.cross_validate(folds=2)
    assert "elpd" in str(folds)
    assert bayesd.compare_predictions({"arm": folds, "none": bayesd.regress("spent ~ 1", frame)})["best"] == "arm"


def test_a_column_that_was_not_sent_is_named_beside_an_error(bayesd):
    with pytest.raises(ServiceError, match="were not sent: arm, shop"):
        bayesd.regress("spent ~ amr", shoppers())
    assert "email" in bayesd.sample({"formula": "spent ~ 1"}, shoppers(), also=["email"]).request["data"]


def test_an_uploaded_frame_gives_the_same_data(bayesd):
    frame = pd.DataFrame({"code": ["007", "7", "1,5"], "y": [0.1 + 0.2, None, 1e-9], "ok": [True, False, True]})
    text = "a[code] ~ normal(0, 1); y ~ normal(a[code] + ok, 1)"
    direct, uploaded = (bayesd.fit(text, own, missing="drop") for own in (frame, bayesd.upload(frame)))
    assert direct.parameters == uploaded.parameters
    assert bayesd.upload(frame[["y"]]).rows == 3
    assert bayesd.upload(frame.assign(z=frame["y"])[["y", "z"]]).rows == 3


def test_a_private_service_works_and_leaves_nothing_behind():
    before = set(psutil.Process().children(recursive=True))
    with Client.local() as private:
        assert private.fit("mu ~ flat(); y ~ normal(mu, 1)", {"y": [1, 3]}).parameters["mu"][
            "estimate"
        ] == pytest.approx(2)
        started = set(psutil.Process().children(recursive=True)) - before
    assert started and eventually(lambda: all(map(has_ended, started)))


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("experiment", lambda found: found["low"] < 0.5 < found["high"] < found["low"] + 0.3),
        ("ranking", lambda found: found["prior"]["a"] == pytest.approx(8, rel=0.15)),
        ("store_forecasts", lambda found: list(found["forecast"]["mean"]) == pytest.approx([262, 65, 157], rel=0.12)),
    ],
)
def test_an_integration_finds_what_its_data_were_made_from(service, monkeypatch, name, holds):
    monkeypatch.setenv("BAYESD_URL", service.url)
    path = ROOT / f"examples/{name}.py"
    assert holds(runpy.run_path(str(path))) and len(path.read_text().splitlines()) < 40


def test_the_nightly_refit_publishes_what_the_caller_asks(service, monkeypatch):
    monkeypatch.setenv("BAYESD_URL", service.url)
    paths = [ROOT / f"examples/{name}.py" for name in ("nightly_refit", "caller")]
    nightly, caller = (runpy.run_path(str(path)) for path in paths)
    assert max(len(path.read_text().splitlines()) for path in paths) < 40
    assert caller["answer"]["version"] == nightly["job"].published_version == 2
    assert caller["risk"]["interval"][0] < 1 / (1 + np.exp(3 - 0.03 * 80)) < caller["risk"]["interval"][1]
    assert caller["table"].id.tolist() == list(range(20_000))


def test_a_caller_follows_a_model_whose_columns_change(bayesd, tmp_path):
    frame = shoppers().assign(visits=np.arange(60) % 7)
    model = bayesd.publish("spending", bayesd.regress("spent ~ arm", frame, seed=1))
    assert model.predict(frame[:2])["version"] == 1 and len(model.score(frame[:3])["pointwise"]) == 3
    bayesd.regress("spent ~ arm + visits", frame, seed=1, publish="spending")
    assert model.predict(frame[:2])["version"] == 2 and bayesd.model("spending", 1).predict(frame[:2])["version"] == 1
    job = model.predict_table(frame, copy=["shop"])
    assert set(job.request["data"]) == {"spent", "arm", "visits", "shop"} and "60" in str(job)
    assert len(pd.read_csv(bayesd.job(job.id).save_table(tmp_path / "a.csv"))) == 60
    copy = bayesd.import_model("spending-2", model.make_current(1).export(tmp_path / "model.zip"))
    assert [column["name"] for column in copy.inputs] == ["arm"]
    bayesd.model("spending", 2).delete()
    assert {it.name: it.versions for it in bayesd.models() if "spending" in it.name} == {
        "spending": [1],
        "spending-2": [1],
    }


def test_an_ordered_categorical_is_a_rating(bayesd):
    rating = pd.Categorical(["low", "mid", "high"] * 8, ["low", "mid", "high"], ordered=True)
    assert bayesd.regress("rating ~ 1", pd.DataFrame({"rating": rating})).request["family"] == "ordinal"


def test_a_categorical_is_a_factor_in_the_order_of_its_categories(bayesd):
    dose = pd.Categorical([10, 0, 5] * 8, [10, 99, 0, 5])
    frame = pd.DataFrame({"dose": dose, "y": np.arange(24) % 3 + np.arange(24) / 100})
    frame["ill"] = pd.Categorical(["Yes", "no", "no", "no"] * 6)
    job = bayesd.regress("y ~ dose", frame, seed=1)
    assert job.result["reference"] == {"dose": 10} and job.parameters["b_dose_5"]["mean"] == pytest.approx(2, abs=0.1)
    more = pd.DataFrame({"dose": pd.Categorical([7, 7]), "y": [5, 5.1]})
    assert job.refit(more, append=True).result["reference"] == {"dose": 10}
    assert bayesd.check({"formula": "ill ~ y", "family": "auto"}, frame)["event"] == "Yes"
    assert bayesd.regress("dose ~ 1", frame).request["family"] == "categorical"


def test_two_experiments_in_turn_agree_with_their_joint_fit(service, monkeypatch, tmp_path):
    monkeypatch.setenv("BAYESD_URL", service.url)
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(ROOT / "examples/two_experiments.py"))
    for name, truth in {"matter": 0.3, "w": -1}.items():
        in_turn, joint = (found[job].result["parameters"][name] for job in ("in_turn", "joint"))
        assert abs(in_turn["mean"] - joint["mean"]) < 0.15 * joint["sd"] > abs(joint["mean"] - truth) / 25
        assert in_turn["sd"] == pytest.approx(joint["sd"], rel=0.1)
    assert (tmp_path / "experiments.png").read_bytes().startswith(b"\x89PNG")
    found["first"].delete()
    assert found["in_turn"].extend(draws=100).converged


def test_chains_are_imported_and_reweighted_and_a_price_is_chosen(bayesd):
    chains = bayesd.import_chains(ROOT / "tests/fixtures/chains/emcee.zip", "netcdf", names=["a", "b"])
    assert chains.reweight("y ~ normal(a, 1)", {"y": [0]}).result["parameters"]["a"]["sd"] < 0.8
    job = bayesd.regress("sold ~ price", {"price": [1, 2, 3, 4] * 3, "sold": [5.1, 3.9, 3.1, 1.9] * 3}, seed=1)
    for model in (job, bayesd.publish("sales", job)):
        best = model.optimize({"price": [1, 4]}, maximize="sum(price * sold)")
        assert best["choice"]["price"] == pytest.approx([2.93], abs=0.02)
