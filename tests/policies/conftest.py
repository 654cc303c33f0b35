import pytest

from tests.policies.plugins import LOG


@pytest.fixture(autouse=True)
def plugin_log(tmp_path, monkeypatch):
    path = tmp_path / "plugins.log"
    path.touch()
    monkeypatch.setenv(LOG, str(path))
