"""A fitted model as one zip: it answers as its job does, and a zip from a client is not trusted."""

import io
import json
import zipfile

import numpy as np
import pytest

from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.repeated_prediction import RepeatedPrediction
from bayesd.core.errors import InputError
from bayesd.core.limits import LIMITS
from bayesd.fitted.archive import read_archive
from bayesd.fitted.inputs import signature_of
from service.jobs.publishing import imported
from tests.modelling import archive_of, finished_job

RNG = np.random.default_rng(7)
X, W = RNG.uniform(1, 3, 24).round(4), RNG.uniform(1, 2, 24).round(4)
DATA = {
    "x": X.tolist(),
    "w": W.tolist(),
    "y": (X + W + RNG.normal(0, 0.3, 24)).round(4).tolist(),
    "g": list("abc") * 8,
    "id": [7, 8, 9, 12] * 6,
    "on": [True, False] * 12,
    "n": [3, 5, 9] * 8,
    "k": [1, 2, 3] * 8,
}
PRIORS = "b ~ normal(0, 2); s ~ half_normal(1); "
GROUPS = "t ~ half_normal(1); a[g] ~ normal(0, t); "
# By name: the model, and the columns that a placeholder can stand for.
MODELS = {
    "groups": (GROUPS + "y ~ normal(a[g] + b * (x - mean(x)) + on, s); twice = 2 * b", {"x", "g", "on"}),
    "numbered": (
        "t ~ half_normal(1); a[id] ~ normal(0, t); y ~ normal(a[id] + b * (g == 'b') * w, s)",
        {"id", "g", "w"},
    ),
    "spline": ("c[6] ~ normal(0, 3); y ~ normal(bspline(x * w, 6) @ c + b, s)", {"x", "w"}),
    "trials": ("k ~ binomial(n, logit=b * x + s)", {"x"}),
    "scale": ("y ~ normal(b * s * x, w)", {"x"}),
    "derived_by_label": (GROUPS + "level = a + b; z = x / w; y ~ normal(level[g] + z, s)", set()),
    "series": (GROUPS + "y ~ normal(a[g] + b * x + 0.3 * prev(y, by=g), s)", {"x"}),
    "process": ("f[len(x)] ~ gp(x, 1, 1); y ~ normal(f + b * w, s)", None),
}


@pytest.fixture(scope="module")
def jobs():
    return {name: finished_job(PRIORS + text, DATA, draws=100, time=False) for name, (text, _) in MODELS.items()}


def loaded(job):
    return read_archive(io.BytesIO(archive_of(job))).first().model


def rows(rng, count):
    """Mostly like the fitted ones; some lie beyond them, or have a new label."""
    found = {name: rng.choice(cells, count).tolist() for name, cells in DATA.items() if name not in ("y", "k")}
    found |= {"x": rng.uniform(0.9, 3.1, count).tolist(), "w": rng.uniform(1, 2, count).tolist()}
    return found | ({"g": ["new"] * count, "id": [99] * count} if rng.random() < 0.15 else {})


def assert_same(first, second):
    if isinstance(first, dict):
        for summary in (first, second):
            summary.pop("r_hat", None)  # a rounding error changes which of the two middle draws is nearer the median
        assert list(first) == list(second)
        first, second = list(first.values()), list(second.values())
    if isinstance(first, list | tuple):
        for ours, theirs in zip(first, second, strict=True):
            assert_same(ours, theirs)
    else:
        assert first == (pytest.approx(second, rel=1e-8, nan_ok=True) if isinstance(first, float) else second)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_in_memory_answers_every_request_as_its_job_does(jobs, name):
    rng, cache = np.random.default_rng(1), {}
    repeated = RepeatedPrediction(loaded(jobs[name]), cache)
    for seed in range(25):
        options = [{}, {}, {"level": 0.5}, {"draws": 3}, {"quantities": {"total": "sum(x * b)"}}][seed % 5]
        request = PredictRequest(data=rows(rng, 1 + seed % 2), seed=seed, **options)
        assert_same(repeated(request).model_dump(), predict(jobs[name].fitted, request).model_dump())
    if (expected := MODELS[name][1]) is not None:
        replaced = [entry[0] for (_, key), entry in cache.items() if key != "columns" and len(key) == 4]
        assert set().union(*replaced) == expected


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("groups", {"x": [None], "g": ["a"], "on": [True]}, "no `x`"),
        ("groups", {"x": ["many"], "g": ["a"], "on": [True]}, "sent as text"),
        ("groups", {"x": [2], "on": [True]}, "no `g`"),
        ("scale", {"x": [2], "w": [-1]}, "must be"),
        ("trials", {"x": [2], "n": [4.5]}, "must be"),
    ],
)
def test_a_model_in_memory_refuses_what_its_job_refuses(jobs, name, data, said):
    repeated = RepeatedPrediction(loaded(jobs[name]), {})
    repeated(PredictRequest(data={column: DATA[column][:1] for column in ("x", "g", "on", "w", "n")}))
    with pytest.raises(InputError, match=said):
        repeated(PredictRequest(data=data))


def test_the_zip_holds_no_fitted_row_that_predictions_do_without(jobs):
    def holds(job, number):
        with zipfile.ZipFile(io.BytesIO(archive_of(job))) as archive:
            return any(text in archive.read(name) for name in archive.namelist() for text in spellings(number))

    def spellings(number):
        return np.float64(number).tobytes(), repr(number).encode()

    inner = [x for x in DATA["x"] if X.min() < x < X.max()]
    assert not any(
        holds(jobs["groups"], number) for number in inner + DATA["y"] if number not in (min(DATA["y"]), max(DATA["y"]))
    )
    assert all(holds(jobs["process"], number) for number in inner)
    assert [holds(jobs["series"], number) for number in DATA["y"][-3:]] == [True] * 3


def test_the_inputs_are_the_columns_that_predictions_need(jobs):
    signature = signature_of(jobs["groups"].fits)
    inputs = {column.name: column for column in signature.inputs}
    assert signature.outcomes == ["y"] and inputs.keys() == {"x", "g", "on"}
    assert inputs["x"].range == [X.min(), X.max()] and inputs["on"].type == "boolean"
    assert inputs["g"].labels == ["a", "b", "c"] and inputs["g"].is_group


def test_the_draws_of_a_large_model_are_thinned_but_not_below_a_thousand(monkeypatch):
    job = finished_job("a[5] ~ normal(0, 1)", {}, draws=1100)
    assert loaded(job).shape == (4, 1100)
    monkeypatch.setattr("bayesd.fitted.archive._VALUES_IN_ALL", 100)
    assert loaded(job).shape == (4, 275)


def rewritten(content, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            if (member := change(name, source.read(name))) is not None:
                target.writestr(name, member)
    return file.getvalue()


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda name, member: None if name == "manifest.json" else member, "not an exported model"),
        (lambda name, member: None if name == "0/0.npy" else member, "damaged"),
        (lambda name, member: member.replace(b'"format":2', b'"format":3'), "newer bayesd"),
        (lambda name, member: as_npy(np.array([print], object)) if name == "0/0.npy" else member, "damaged"),
        (lambda name, member: bytes(2**21) if name == "0/0.npy" else member, "max_unpacked_bytes"),
        (lambda name, member: member.replace(b"y ~ normal", b"#" * 50_000 + b"\\n y ~ normal"), "max_model_characters"),
    ],
)
def test_a_faulty_zip_is_refused_with_its_cause(jobs, monkeypatch, change, said):
    monkeypatch.setattr(LIMITS, "max_unpacked_bytes", 2**20)
    with pytest.raises(InputError, match=said):
        imported(rewritten(archive_of(jobs["series"]), change))


def test_an_imported_model_has_the_limit_on_parameters(jobs, monkeypatch):
    content = archive_of(jobs["spline"])
    monkeypatch.setattr(LIMITS, "max_parameters", 7)
    with pytest.raises(InputError, match="8 parameters"):
        imported(content)


def test_a_flipped_bit_never_changes_an_answer(jobs):
    content, rng = archive_of(jobs["groups"]), np.random.default_rng(0)
    request = PredictRequest(data={"x": [2], "g": "a", "on": True}, seed=1)
    sound, refused = predict(imported(content).first().model, request), 0
    for at in rng.integers(len(content), size=100):
        damaged = bytearray(content)
        damaged[at] ^= 1 << rng.integers(8)
        try:
            assert predict(imported(bytes(damaged)).first().model, request) == sound
        except InputError:
            refused += 1
    assert refused > 80


def _mutated(content, rng):
    """Replace one leaf, or one whole branch, of JSON."""
    if isinstance(content, dict | list) and content and rng.random() < 0.93:
        key = list(content)[rng.integers(len(content))] if isinstance(content, dict) else rng.integers(len(content))
        content[key] = _mutated(content[key], rng)
        return content
    return [0, -1, 3, 10**12, None, "g", "y", [], {}, True, 1.5][rng.integers(11)]


@pytest.mark.parametrize("name", ["groups", "series", "process"])
def test_a_crafted_zip_is_refused_or_answers(jobs, name):
    content, rng, refused = archive_of(jobs[name]), np.random.default_rng(0), 0
    for _ in range(120):
        target = "0/model.json" if rng.random() < 0.8 else f"0/{rng.integers(6)}.npy"

        def change(member_name, member, target=target):
            if member_name != target:
                return member
            if target.endswith(".json"):
                return json.dumps(_mutated(json.loads(member), rng))
            array = np.load(io.BytesIO(member))
            return as_npy([array - 10**6, array[..., None], array.ravel()[:1], array * np.nan][rng.integers(4)])

        try:
            with np.errstate(all="ignore"):
                predict(imported(rewritten(content, change)).first().model, PredictRequest(data=rows(rng, 2)))
        except InputError:
            refused += 1
    assert 40 < refused < 120
