import os

import pytest

# Keras needs a backend, and PyTorch is the one that the other tests use.
os.environ.setdefault("KERAS_BACKEND", "torch")


@pytest.fixture(autouse=True)
def patches_meet_fresh_plans(request):
    """A network keeps the plans of its last calls, which would hide what a test patches."""
    if "monkeypatch" in request.fixturenames and request.path.stem not in ("test_kept_plans", "test_quick_calls"):
        request.getfixturevalue("monkeypatch").setattr("fastinv._api._kept._key_of", lambda *_: None)
