import gc

import pytest

from tests.running_service import Service


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would search all that has been imported


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `bayesd serve` for the whole run, with a real Redis and real workers."""
    with Service(tmp_path_factory.mktemp("service"), "--workers", "2") as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def client(service):
    return service.client
