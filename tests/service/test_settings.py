"""Settings as containers give them."""

import os

import pytest
from pydantic import ValidationError

from jobs.cores import usable_cores
from jobs.settings import Settings


def test_the_address_that_kubernetes_injects_is_no_port(monkeypatch):
    monkeypatch.setenv("BAYESD_PORT", "tcp://10.0.0.11:80")
    assert (Settings().port, Settings(port=9000).port) == (8000, 9000)


@pytest.mark.parametrize("path", ["bayes", "//host", "/v1", "/a/../b", "/a\r\nb"])
def test_a_root_path_is_a_plain_path(path):
    with pytest.raises(ValidationError, match="such as /bayes"):
        Settings(root_path=path)


@pytest.mark.parametrize("scope", ["", ":metrics"])
def test_a_key_has_at_least_16_characters(scope):
    assert list(Settings(api_keys=f"ann:{'k' * 16}{scope}").grants_by_key) == ["k" * 16]
    with pytest.raises(ValidationError, match="entry 2 has a key of fewer than 16"):
        Settings(api_keys=f"ann:{'k' * 16},ben:{'k' * 15}{scope}")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"pod/cpu.max": "50000 100000", "pod/own/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_follow_affinity_and_quotas(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, content in (files | {"membership": "0::/pod/own"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_cores(tmp_path, tmp_path / "membership") == cores
