"""The proxy as a Flask app. Its routes convert HTTP to a Request, and a Response back to HTTP."""

import gzip
import string
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote
from wsgiref.types import WSGIEnvironment

import flask
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.http import parse_accept_header

from ..dsl.request import MAX_BODY_BYTES, Request, make_parse_error, make_size_error
from ..dsl.response import Response
from ..engine.connection import Connection
from ..engine.errors import UpstreamTimeoutError
from ..errors import EngineError, RequestRejectedError
from ..ranking.cuda import find_gpu_problem
from ..settings import DEFAULT_URL, Settings
from ..threads import run_in_thread
from . import guard, metric_files, telemetry
from .answer import ANSWER_PATH
from .clicks import handle_click
from .cohere import RERANK_PATHS, handle_rerank
from .health import describe_vector_indices, list_vector_index_problems
from .memory import MemoryBudget, MemoryReservation
from .service import Proxy
from .telemetry import Trace

PAGE_DIRECTORY = Path(__file__).parent.parent / "page"
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
)
CLICK_PATH = "/_esrerank/click"
API_PATHS = {ANSWER_PATH, CLICK_PATH, *RERANK_PATHS}
HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
UNQUOTED_CHARACTERS = string.punctuation.replace("#", "")
MAX_PASSTHROUGH_BYTES = 100 * 2**20  # the engine's own default
READ_CHUNK_BYTES = 2**16
MIN_COMPRESSED_BYTES = 1400  # a smaller body fits in one packet anyway
MAX_INLINE_COMPRESSION_BYTES = 2**18  # a larger body is compressed in a thread

Handler = Callable[[Request, Trace], Response]


def create_app(
    index: str | Iterable[str] = (),
    *,
    url: str = DEFAULT_URL,
    ca_cert: str | Path | None = None,
    field: str | Iterable[str] = (),
    answer_field: str | Iterable[str] = (),
    **settings: Any,
) -> flask.Flask:
    """Return the proxy as a WSGI app.

    `index`, `url`, `ca_cert`, `field`, `answer_field` and `settings` are the options of
    `esrerank serve` with the same names. A repeatable option takes one string or several.
    """
    proxy_settings = Settings(
        _to_tuple(index), _to_tuple(field), answer_field=_to_tuple(answer_field), **settings
    )
    return make_app(Proxy(Connection.from_url(url, ca_cert), proxy_settings))


def make_app(proxy: Proxy) -> flask.Flask:
    """Return the Flask app that serves `proxy`."""
    app = flask.Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = False
    settings = proxy.settings
    budget = MemoryBudget()

    def add_route(
        name: str, paths: Iterable[str], methods: Iterable[str], handler: Handler
    ) -> None:
        def call_handler(**_: str) -> flask.Response:
            return _dispatch_request(handler, proxy, MemoryReservation(budget))

        for path in paths:
            app.add_url_rule(
                path, name, call_handler, provide_automatic_options=False, methods=methods
            )

    if settings.rerank_api or not settings.index:
        add_route(
            "rerank",
            RERANK_PATHS,
            ["POST"],
            lambda request, _: handle_rerank(request, proxy.ranker),
        )
    if settings.index:
        add_route("engine", ["/", "/<path:_path>"], HTTP_METHODS, proxy.respond)
        add_route("answer", [ANSWER_PATH], ["GET", "POST"], proxy.respond)
        add_route(
            "click", [CLICK_PATH], ["POST"], lambda request, _: handle_click(request, settings)
        )
        app.register_blueprint(_create_page_blueprint(settings))

    @app.get("/_esrerank/health", endpoint="health")
    def get_health() -> tuple[dict[str, object], int]:
        details = {"model": proxy.ranker.model.manifest.fingerprint, "window": settings.window}
        try:
            proxy.check()
        except EngineError as error:
            return {"status": "failing", "reason": str(error), **details}, 503
        # Searches still work with these problems, so a load balancer must keep sending them.
        statuses = proxy.vector_indices.get_statuses()
        details["vector_index"] = describe_vector_indices(statuses)
        problems = list_vector_index_problems(statuses)
        problems += filter(None, [metric_files.find_storage_problem()])
        if problems:
            return {"status": "degraded", "problems": problems, **details}, 200
        return {"status": "ok", **details}, 200

    @app.get("/_esrerank/metrics", endpoint="metrics")
    def get_metrics() -> flask.Response:
        statuses = proxy.vector_indices.get_statuses()
        lag_seconds = {name: status.lag_seconds for name, status in statuses.items()}
        metrics = telemetry.render_metrics(lag_seconds)
        return flask.Response(metrics, content_type=CONTENT_TYPE_LATEST)

    if settings.device == "auto":
        find_gpu_problem()  # cached now, rather than during each worker's first large search
    proxy.ranker.scorer.on_fault = lambda _: telemetry.record_gpu_fault()
    return app


def _create_page_blueprint(settings: Settings) -> flask.Blueprint:
    page = flask.Blueprint(
        "page", __name__, PAGE_DIRECTORY, template_folder=PAGE_DIRECTORY, url_prefix="/_esrerank"
    )

    @page.get("")
    def add_trailing_slash() -> flask.Response:
        query = quote(flask.request.query_string, safe=UNQUOTED_CHARACTERS)
        location = f"_esrerank/?{query}".removesuffix("?")  # relative, in case of a path prefix
        return flask.Response(status=308, headers={"Location": location})

    @page.get("/")
    def render_page() -> flask.Response:
        html = flask.render_template(
            "index.html",
            clicks=settings.log_queries,
            indices=settings.index,
            fields=settings.text_fields,
        )
        return flask.Response(html, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    return page


def _dispatch_request(
    handler: Handler, proxy: Proxy, reservation: MemoryReservation
) -> flask.Response:
    """Pass the current Flask request to `handler`, and convert its response or its error."""
    settings, trace = proxy.settings, Trace()
    request = _parse_environ(flask.request.environ, reservation.reserve_bytes)
    max_body_bytes = MAX_PASSTHROUGH_BYTES if settings.passthrough else MAX_BODY_BYTES
    with trace.measure_stage("total"):
        try:
            body = _read_body(reservation, max_body_bytes)
            response = handler(request._replace(body=body), trace)
        except RequestRejectedError as error:
            response = _build_error_response(request, error)
        except Exception as error:
            trace.record_error(error)
            response = _build_error_response(request, _convert_error(error))
    flask_response = _build_flask_response(request, response)

    # Published after the response is sent, so that the caller does not wait for it.
    flask_response.call_on_close(partial(_publish_trace, trace, request, response.status, proxy))
    if reservation.acquired_bytes:
        # A finalizer also runs if one of the app's hooks replaces the response.
        weakref.finalize(flask_response, reservation.release_all)
    return flask_response


def _publish_trace(trace: Trace, request: Request, status: int, proxy: Proxy) -> None:
    route = request.route
    is_configured_index = guard.match_index_patterns(route.indices, proxy.settings)
    trace.publish(
        status,
        proxy.settings,
        method=request.method,
        endpoint=request.path if request.path in API_PATHS else route.endpoint or "other",
        index=route.indices if is_configured_index else None,
        model=proxy.ranker.model.manifest.fingerprint,
    )


def _parse_environ(environ: WSGIEnvironment, reserve_bytes: Callable[[int], object]) -> Request:
    """Return the request without its body."""
    path = _parse_path(environ)
    params = _parse_query_string(environ.get("QUERY_STRING", ""))
    headers = _parse_headers(environ)
    return Request(environ["REQUEST_METHOD"], path, params, headers, b"", reserve_bytes)


def _parse_path(environ: WSGIEnvironment) -> str:
    """Prefer the raw URI: PATH_INFO is decoded, which splits the id `a%2Fb` into two segments."""
    target = environ.get("RAW_URI") or environ.get("REQUEST_URI", "")
    path = target.partition("?")[0].removeprefix(environ.get("SCRIPT_NAME", ""))
    if path.startswith("/"):
        return quote(path.encode("latin-1"), UNQUOTED_CHARACTERS)
    return "/" + quote(environ.get("PATH_INFO", "").lstrip("/").encode("latin-1"))


def _parse_query_string(query_string: str) -> dict[str, str]:
    """The last value of a repeated parameter is used, as it is by the engine."""
    if not query_string:
        return {}
    text = query_string.encode("latin-1").decode(errors="replace")
    params = dict(parse_qsl(text, keep_blank_values=True))
    params.pop("", None)  # the engine would read `=a=b` as `a=b`
    return params


def _parse_headers(environ: WSGIEnvironment) -> dict[str, str]:
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): value
        for key, value in environ.items()
        if key.startswith("HTTP_") or (key == "CONTENT_TYPE" and value)
    }
    if "origin" in headers:
        # The engine allows same-origin requests, but it does not know the proxy's origin.
        is_same_host = headers["origin"].partition("://")[2] == headers.get("host")
        if is_same_host or headers.get("sec-fetch-site") == "same-origin":
            del headers["origin"]
    return headers


def _read_body(reservation: MemoryReservation, max_bytes: int) -> bytes:
    """Read in chunks, so that memory is reserved only for the bytes that have arrived."""
    flask_request = flask.request
    declared_size = flask_request.content_length or 0
    chunks, size = [], 0
    while max(declared_size, size) <= max_bytes:
        try:
            chunk = flask_request.stream.read(READ_CHUNK_BYTES)
        except Exception:  # each WSGI server raises its own exception types
            raise make_parse_error("the body is truncated, or its chunks are malformed") from None
        if not chunk:
            break
        reservation.reserve_bytes(len(chunk))
        chunks.append(chunk)
        size += len(chunk)
    if max(declared_size, size) > max_bytes:
        raise make_size_error(f"is over {max_bytes // 2**20} MiB")
    body = b"".join(chunks) or flask_request.get_data()  # one of the app's hooks may have read it
    if len(body) < declared_size:
        raise make_parse_error(f"the body has {len(body)} of its {declared_size} bytes")
    return body


def _build_flask_response(request: Request, response: Response) -> flask.Response:
    headers, body = response.headers, response.body
    accept_encoding = request.headers.get("accept-encoding", "")
    if len(body) >= MIN_COMPRESSED_BYTES and _is_gzip_accepted(accept_encoding):
        compress = partial(gzip.compress, body, compresslevel=1, mtime=0)
        body = run_in_thread(compress) if len(body) > MAX_INLINE_COMPRESSION_BYTES else compress()
        headers = [*headers, ("Content-Encoding", "gzip"), ("Vary", "Accept-Encoding")]
    return flask.Response(body, response.status, headers)


@lru_cache(64)
def _is_gzip_accepted(accept_encoding: str) -> bool:
    return bool(parse_accept_header(accept_encoding)["gzip"])


def _convert_error(error: Exception) -> RequestRejectedError:
    """Return the error that the caller sees. The details of `error` go only to the log."""
    if isinstance(error, UpstreamTimeoutError):
        return RequestRejectedError(504, "timeout_exception", "the engine did not respond in time")
    if isinstance(error, EngineError):
        reason = "the engine gave no usable response"
        return RequestRejectedError(502, "connect_transport_exception", reason)
    return RequestRejectedError(500, "exception", "the proxy failed on this request")


def _build_error_response(request: Request, error: RequestRejectedError) -> Response:
    """The response has no data from the engine, so a page on any origin may read it."""
    if request.path in RERANK_PATHS:
        response = Response.from_json({"message": str(error)}, error.status)
    else:
        response = Response.from_error(error)
    if "origin" not in request.headers:
        return response
    cors = {"Allow-Origin": request.headers["origin"], "Allow-Credentials": "true"}
    method = request.headers.get("access-control-request-method", "")
    if request.method == "OPTIONS" and method in guard.READ_METHODS.get(request.route.endpoint, ()):
        # The engine could not answer the preflight. Allow the read, so that it gets the error.
        requested_headers = request.headers.get("access-control-request-headers", "")
        cors |= {"Allow-Methods": method, "Allow-Headers": requested_headers, "Max-Age": "0"}
        response = Response(204, [], b"")
    cors_headers = [(f"Access-Control-{name}", value) for name, value in cors.items()]
    return response._replace(headers=[*response.headers, *cors_headers, ("Vary", "Origin")])


def _to_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
