import pytest

from tests.running_service import Service


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `bayesd serve` for the whole run, with a real Redis and real workers."""
    with Service(tmp_path_factory.mktemp("service"), "--workers", "2") as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def client(service):
    return service.client
