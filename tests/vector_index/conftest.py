from contextlib import ExitStack, closing

import pytest

from esrerank.engine.connection import Connection
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker
from esrerank.settings import Settings
from esrerank.vector_index import VectorIndexRegistry, follower, sync


@pytest.fixture
def short_intervals(monkeypatch):
    """Make the synchronization in this process several times as frequent."""
    monkeypatch.setattr(follower, "POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(follower, "MAX_RETRY_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(follower, "STARTUP_LAG_SECONDS", 0.0)
    monkeypatch.setattr(sync, "VISIBILITY_DELAY_SECONDS", 0.2)
    monkeypatch.setattr(sync, "MIN_AUDIT_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(sync, "MAX_AUDIT_INTERVAL_SECONDS", 0.1)


@pytest.fixture(scope="session")
def ranker(model):
    return Ranker(model, Scorer("cpu"))


@pytest.fixture
def open_registry(engine, ranker, short_intervals):
    """Return a function that opens a registry for an index name, with `title` as the title."""
    with ExitStack() as stack:

        def open_registry(name, url=engine.url, **options):
            settings = Settings((name,), ("title",), **options)
            registry = VectorIndexRegistry(Connection.from_url(url), settings, ranker, None, 60)
            return stack.enter_context(closing(registry))

        yield open_registry
