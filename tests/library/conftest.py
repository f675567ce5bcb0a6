import pytest

from bayesd.execution import deadline


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """Answers given at once ration their effort by counting it. The clock only cuts them off, so it is stopped."""
    monkeypatch.setattr(deadline, "process_time", lambda: 0.0)
