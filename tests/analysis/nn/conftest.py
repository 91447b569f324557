import logging

import pytest


@pytest.fixture
def logged(caplog, monkeypatch):
    """cadnode's own lines, whether or not an earlier test has set up logging."""
    monkeypatch.setattr(logging.getLogger("cadnode"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("cadnode"), "propagate", False)
    return caplog
