"""Whether searches through the proxy can work, and whether they get dense retrieval."""

from collections.abc import Mapping

from ..dsl.values import Json
from ..engine.connection import Connection
from ..engine.errors import UpstreamStatusError
from ..engine.searcher import Searcher, Sender
from ..errors import EngineError
from ..model import codec
from ..settings import Settings
from ..vector_index import VectorIndexStatus
from ..vector_index.fields import get_title_candidates


def check_engine(engine: Sender, connection: Connection, settings: Settings) -> None:
    """Raise EngineError unless each index of `settings` exists, with an encoding or a title."""
    title_fields = get_title_candidates(settings)
    for index in settings.index:
        searcher = Searcher(engine, index, connection.credentials)
        try:
            fields = searcher.fetch_field_caps([codec.FIELD, *title_fields]).get("fields")
        except UpstreamStatusError as error:
            status = error.response.status
            if status in (401, 403) and not connection.credentials:
                return  # the engine is up, and callers bring their own credentials
            if status != 404:
                raise
            problem = f"{connection.url} has no index {index}: make it with esrerank index"
        else:
            if fields != {}:
                continue
            problem = (
                f"the index {index} has no encodings and no field "
                f"{' or '.join(title_fields)}: name its text with --field"
            )
        if not settings.passthrough:  # with it, the app may create its index through the proxy
            raise EngineError(problem)


def describe_vector_indices(statuses: Mapping[str, VectorIndexStatus]) -> Json:
    """Return the `vector_index` object of the health response. `statuses` is keyed by name."""
    return {
        name: {
            "state": status.state,
            "reason": status.problem and status.problem.reason,
            "lag_seconds": round(status.lag_seconds, 1),
            "documents": status.document_count,
        }
        for name, status in statuses.items()
    }


def list_vector_index_problems(statuses: Mapping[str, VectorIndexStatus]) -> list[str]:
    """Return a sentence for each of `statuses` whose dense retrieval is off or behind."""
    return [
        f"dense retrieval on {name} is {status.state}: {status.problem.message}"
        for name, status in statuses.items()
        if status.problem
    ]
