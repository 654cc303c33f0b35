import pytest

from onyx_runtime.scheduler import splitting
from tests.policies.plugins import LOG


@pytest.fixture(autouse=True)
def plugin_log(tmp_path, monkeypatch):
    path = tmp_path / "plugins.log"
    path.touch()
    monkeypatch.setenv(LOG, str(path))


@pytest.fixture
def whole_tasks(monkeypatch):
    """For tests that count tasks, since one that a busy machine holds up may be split."""
    monkeypatch.setattr(splitting, "accept_offers", lambda job: None)
