"""Handle a request for the engine: check it, and then relay it or re-rank it.

The Flask app, `esrerank search` and `esrerank evaluate` all use `Proxy`, so what is measured is
what is served.
"""

from pathlib import Path
from urllib.parse import quote, unquote

from ..dsl.batch import Batch
from ..dsl.outcome import CANDIDATES_HEADER, OUTCOME_HEADER, Outcome
from ..dsl.request import (
    Request,
    decompress_request,
    is_json,
    make_argument_error,
    parse_object,
)
from ..dsl.response import Response
from ..dsl.values import encode_json, remove_field
from ..engine.catalog import IndexCatalog
from ..engine.client import Upstream
from ..engine.connection import Connection
from ..engine.errors import UpstreamStatusError
from ..errors import RequestRejectedError
from ..model import codec
from ..model.encoder import Model
from ..ranking.distance import Scorer
from ..ranking.ranker import Ranker
from ..settings import Settings
from ..vector_index import VectorIndexRegistry
from ..vector_index.registry import LOAD_TIMEOUT_SECONDS
from . import guard, lookups
from .answer import ANSWER_PATH, handle_answer
from .batching import BatchingEncoder
from .health import check_engine
from .search import SearchReport, SearchService
from .telemetry import Trace, format_candidates_header, format_outcome_header

MODE_PARAMETER = "esrerank"
WRITE_TIMEOUT = 600.0  # under --passthrough, a bulk request or a reindex may take this long


class Proxy:
    def __init__(
        self,
        connection: Connection,
        settings: Settings,
        load_timeout: float = LOAD_TIMEOUT_SECONDS,
        *,
        ranker: Ranker | None = None,
        directory: Path | None = None,
    ) -> None:
        """`load_timeout` is how many seconds a search waits for a vector index to load.

        Processes that are forked from this one, or are given the same `directory`, share the vector
        indices. `ranker` defaults to one for the model in `settings`.
        """
        self.connection, self.settings = connection, settings
        self.ranker = ranker or Ranker(
            BatchingEncoder(Model(settings.model)), Scorer(settings.device)
        )
        self.engine = Upstream(connection, settings.timeout)
        self._write_engine = Upstream(connection, max(WRITE_TIMEOUT, settings.timeout))
        self._catalog = IndexCatalog(self.engine)
        self.vector_indices = VectorIndexRegistry(
            connection, settings, self.ranker, directory, load_timeout
        )
        self.searches = SearchService(
            self.engine, self._catalog, self.ranker, self.vector_indices, settings
        )

    def check(self) -> None:
        """Raise EngineError unless the engine has each configured index."""
        check_engine(self.engine, self.connection, self.settings)

    def start(self) -> None:
        """Load the vector indices now, and not at the first search."""
        if self.settings.candidates == "hybrid":
            self.vector_indices.start()

    def close(self) -> None:
        """Stop following the indices, and remove any temporary files."""
        self.vector_indices.close()

    def send(self, request: Request) -> Response:
        """Return the response that a client would get for `request`.

        Raise EngineError if the engine gives no usable response.
        """
        try:
            return self.respond(request, Trace())
        except RequestRejectedError as error:
            return Response.from_error(error)

    def respond(self, request: Request, trace: Trace) -> Response:
        """Return the response to `request`, or raise RequestRejectedError or EngineError."""
        mode = request.params.get(MODE_PARAMETER)
        if mode not in (None, "off", "explain"):
            raise make_argument_error(f"{MODE_PARAMETER} must be off or explain, got {mode[:50]!r}")
        if mode:
            request = request.with_params({MODE_PARAMETER: None})
        try:
            if request.path == ANSWER_PATH and request.method in ("GET", "POST"):
                return handle_answer(
                    request, self._parse_batch, self.searches, self.settings, trace
                )
            if not self.settings.passthrough:
                guard.check_request(request, self.settings)
            if request.route.is_search or request.route.is_count:
                return self._handle_search(request, mode, trace)
            return self._relay_request(request, trace)
        except UpstreamStatusError as error:  # of a request that was made for this caller
            return error.response

    def _handle_search(self, request: Request, mode: str | None, trace: Trace) -> Response:
        try:
            batch = self._parse_batch(request)
        except RequestRejectedError:
            if not self.settings.passthrough:  # a body that cannot be parsed cannot be checked
                raise
            response, reports = self._skip_searches(request, [Outcome.UNREADABLE], trace)
        else:
            if mode == "off":
                outcomes = [Outcome.OFF] * len(batch.searches)
                response, reports = self._skip_searches(batch.request, outcomes, trace)
            else:
                hybrid, explain = self.settings.candidates == "hybrid", mode == "explain"
                response, reports = self.searches.run(batch, trace, hybrid=hybrid, explain=explain)
        headers = [
            *response.headers,
            (OUTCOME_HEADER, format_outcome_header([report.outcome for report in reports])),
            (CANDIDATES_HEADER, format_candidates_header([r.dense_skip_reason for r in reports])),
        ]
        if response.get_header("Access-Control-Allow-Origin"):
            exposed = f"{OUTCOME_HEADER}, {CANDIDATES_HEADER}"
            headers.append(("Access-Control-Expose-Headers", exposed))
        return Response(response.status, headers, _remove_encodings(response))

    def _skip_searches(
        self, request: Request, outcomes: list[Outcome], trace: Trace
    ) -> tuple[Response, list[SearchReport]]:
        trace.record_outcomes(outcomes)
        with trace.measure_stage("engine"):
            return self.engine.send(request), list(map(SearchReport.from_outcome, outcomes))

    def _parse_batch(self, request: Request) -> Batch:
        """Parse and check the searches of `request`, and keep them from what they may not read."""
        batch = Batch.from_request(request)
        if not self.settings.passthrough:
            document_lookups = [
                lookup
                for search in batch.searches
                for lookup in guard.check_search(search, self.settings)
            ]
            if lookups.mask_filtered_ids(document_lookups, self.engine, request.headers):
                bodies = {position: search.body for position, search in enumerate(batch.searches)}
                batch = Batch.from_request(batch.build_request(bodies))
        narrowed = {
            position: self._catalog.exclude_inactive_indices(search.indices, request.headers)
            for position, search in enumerate(batch.searches)
            if "*" in search.indices and guard.match_index_patterns(search.indices, self.settings)
        }
        return batch.replace_indices(narrowed) if narrowed else batch

    def _relay_request(self, request: Request, trace: Trace) -> Response:
        masked_ids: dict[str, str] = {}
        if not self.settings.passthrough and request.method != "OPTIONS":
            request, masked_ids = self._mask_filtered_ids(decompress_request(request))
        read_methods = guard.READ_METHODS.get(request.route.endpoint, ())
        engine = self.engine if request.method in (*read_methods, "OPTIONS") else self._write_engine
        with trace.measure_stage("engine"):
            response = engine.send(request)
        return lookups.restore_masked_ids(response, masked_ids) if masked_ids else response

    def _mask_filtered_ids(self, request: Request) -> tuple[Request, dict[str, str]]:
        """Return `request` without the ids that an alias's filter hides, and their replacements."""
        route = request.route
        if route.endpoint.endswith("{id}"):
            parent_path, _, encoded_id = request.path.rstrip("/").rpartition("/")
            ids = [unquote(encoded_id)]
            lookup = guard.Lookup(route.indices, ids, 0)
            masked_ids = lookups.mask_filtered_ids([lookup], self.engine, request.headers)
            return request._replace(path=f"{parent_path}/{quote(ids[0], safe='')}"), masked_ids
        body = parse_object(request.body)
        indices = route.indices or request.params.get("index", "")
        document_lookups = guard.check_body(body, indices, self.settings)
        masked_ids = lookups.mask_filtered_ids(document_lookups, self.engine, request.headers)
        return (request.with_json(body) if masked_ids else request), masked_ids


def _remove_encodings(response: Response) -> bytes:
    """`_source` never has the encoding, but a `docvalue_fields` pattern can match it."""
    if codec.FIELD.encode() not in response.body:
        return response.body
    if not is_json(response.get_header("Content-Type")):
        reason = "this response can be relayed only as JSON"
        raise RequestRejectedError(406, "media_type_header_exception", reason)
    return encode_json(remove_field(response.body, codec.FIELD), like=response.body)
