from benchmarks import faults


def test_a_short_fault_run_does_no_harm(tmp_path):
    kills = {"job": 2, "worker": 2, "redis": 1, "api": 1}
    findings = faults.run(tmp_path, jobs=15, kills=kills, cut_seconds=1, seed=1)
    assert findings.harm == []
    assert findings.jobs >= 15
