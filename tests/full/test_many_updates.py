import pytest

from tests.library.analysis.test_prior_from import LINE, joined, prior_of, rows
from tests.modelling import finished_job, sample


def test_twenty_updates_agree_with_one_fit():
    parts = [rows(10, seed) for seed in range(21)]
    job = finished_job(LINE, parts[0])
    for seed, part in enumerate(parts[1:]):
        job = finished_job(LINE, part, prior_from=prior_of(job, "a", "b", "sigma"), seed=seed)
    assert job.result["converged"]
    for name, joint in sample(LINE, joined(*parts), draws=2000)[0].parameters.items():
        found = job.result["parameters"][name]
        assert abs(found["mean"] - joint.mean) < 0.25 * joint.sd, name
        assert found["sd"] == pytest.approx(joint.sd, rel=0.25), name
