"""`/_esrerank/answer`: the entry that answers a question, found by one ordinary search."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from msgspec import Meta

from ..dsl.batch import Batch
from ..dsl.clauses import MAX_QUERY_CHARACTERS
from ..dsl.request import Request, decompress_request, make_argument_error, parse_object
from ..dsl.response import Response, get_field_texts
from ..dsl.schema import Schema
from ..dsl.text import QUOTES
from ..dsl.values import Json, decode_json
from ..engine.searcher import Hit, SearchResult
from ..settings import Settings
from .default_query import build_default_query
from .guard import check_indices
from .search import SearchService
from .telemetry import ServedSearch, Trace

ANSWER_PATH = "/_esrerank/answer"
MAX_SIZE = 50


class AnswerParameters(msgspec.Struct, forbid_unknown_fields=True):
    threshold: Annotated[float, Meta(ge=0, le=1)]
    q: str = ""
    index: str | None = None
    size: Annotated[int, Meta(ge=0, le=MAX_SIZE)] = 3
    filter: Json | list[Json] = []
    pretty: Any = "false"  # as on the engine, any other value requests indented JSON


def handle_answer(
    request: Request,
    parse_batch: Callable[[Request], Batch],
    searches: SearchService,
    settings: Settings,
    trace: Trace,
) -> Response:
    """Search for the question in `request` with the caller's headers, and return the best entry.

    `parse_batch` guards that search as it would the caller's own, since the filter is the caller's.
    """
    request = decompress_request(request)
    parameters = _parse_parameters(request, settings)
    index = resolve_index_parameter(parameters.index, settings)
    text = " ".join(parameters.q.split())
    headers = {k: v for k, v in request.headers.items() if k not in ("accept", "content-type")}
    schema = searches.fetch_schema(index, headers)
    search = Request("POST", f"/{quote(index, ':*,')}/_search", {}, headers, b"", request.reserve)
    batch = parse_batch(search.with_json(_build_search_body(text, parameters, schema)))
    response, [report] = searches.run(batch, trace, explain=True, hybrid=True)
    if response.status != 200:
        return response

    engine_hits = SearchResult.from_response(response).hits
    ranked_hits = [hit for hit in engine_hits if _get_similarity(hit) is not None]
    verdict = "none"
    if ranked_hits:
        titles = get_field_texts(decode_json(ranked_hits[0].source), schema.title_fields)
        verdict = report.get_verdict(parameters.threshold, " ".join(titles)) or "none"
    confidence = report.confidence or 0.0
    # An answer is not a runner-up. A suggestion is one, and is returned even if `size` is 0.
    size = parameters.size
    hit_count = {"answer": size + 1, "suggestion": max(size, 1), "none": size}[verdict]
    # If the model could rank nothing, as for a language that it cannot read, BM25's order remains.
    hits = (ranked_hits or engine_hits)[:hit_count]
    ids = [hit.id for hit in hits]
    served = ServedSearch(index, text, ids, None, 0, confidence, True, answer=True, verdict=verdict)
    trace.record_served_searches(lambda: [served])
    entries = [
        {"id": hit.id, "similarity": _get_similarity(hit), "source": hit.source} for hit in hits
    ]
    explanation = None if verdict == "none" else hits[0].esrerank
    document = {
        "verdict": verdict,
        "answer": entries[0] if verdict == "answer" else None,
        "passage": explanation.passage if explanation else None,
        "confidence": confidence,
        "threshold": parameters.threshold,
        "runners_up": entries[1:] if verdict == "answer" else entries,
        "fields": {"title": schema.title_fields, "body": _list_visible_body_fields(schema)},
        "scanned": report.dense_skip_reason is None,
    }
    encoded = msgspec.json.encode(document)
    if parameters.pretty not in ("false", False):
        encoded = msgspec.json.format(encoded)
    return response._replace(body=encoded)  # with the engine's headers


def resolve_index_parameter(index: str | None, settings: Settings) -> str:
    """Return `index`, or the only index in `settings` if it is None. Reject an unserved one."""
    if index is None:
        if len(settings.index) > 1:
            raise make_argument_error(
                "this proxy serves several indices, so the index parameter must name one"
            )
        index = settings.index[0]
    check_indices(index, settings)
    return index


def _parse_parameters(request: Request, settings: Settings) -> AnswerParameters:
    if "filter" in request.params:
        raise make_argument_error("filter is not a URL parameter: POST it in a JSON body")
    values = {"threshold": settings.threshold, **parse_object(request.body), **request.params}
    try:
        encoded = msgspec.json.encode(values)
        parameters = msgspec.json.decode(encoded, type=AnswerParameters, strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise make_argument_error(f"cannot read the question: {error}") from error
    length = len(parameters.q.strip())
    if not 0 < length <= MAX_QUERY_CHARACTERS:
        raise make_argument_error(
            f"q must have 1 to {MAX_QUERY_CHARACTERS} characters, got {length}"
        )
    return parameters


def _build_search_body(text: str, parameters: AnswerParameters, schema: Schema) -> Json:
    # Quotes would request an exact phrase, which disables dense retrieval.
    unquoted_text = text.translate(dict.fromkeys(map(ord, QUOTES)))
    match = build_default_query(
        unquoted_text, schema.title_fields, _list_visible_body_fields(schema)
    )
    return {
        "query": {"bool": {"must": match, "filter": parameters.filter}},
        "size": parameters.size + 1,
    }


def _get_similarity(hit: Hit) -> float | None:
    return hit.esrerank.similarity if hit.esrerank else None


def _list_visible_body_fields(schema: Schema) -> list[str]:
    return [name for name in schema.body_fields if schema.caps is None or schema.is_visible(name)]
