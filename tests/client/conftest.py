import pytest
from bayesd_client import Client


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("BAYESD_API_KEY", raising=False)


@pytest.fixture
def bayesd(service):
    with Client(service.url) as client:
        yield client
