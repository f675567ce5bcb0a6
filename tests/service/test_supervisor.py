from types import SimpleNamespace

from jobs.store import Store
from worker import supervisor


def test_an_unused_store_is_reported_once_and_only_after_an_api_has_had_time_to_start(tmp_path, caplog, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(supervisor, "time", clock)
    store = Store(str(tmp_path))
    check = supervisor._StoreCheck(SimpleNamespace(store=store))
    assert not check.is_usable() and not caplog.messages
    clock.monotonic = lambda: 60.0
    assert not check.is_usable() and not check.is_usable()
    assert len(caplog.messages) == 1 and "no API has used it" in caplog.text
    store.probe()
    assert check.is_usable()
