"""`POST /rerank`: Cohere's rerank API, for callers that bring their own texts."""

import uuid
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..dsl.clauses import MAX_QUERY_CHARACTERS
from ..dsl.request import Request, decompress_request, make_argument_error
from ..dsl.response import Response
from ..model.passages import MAX_TEXT_CHARACTERS
from ..ranking.ranker import Ranker
from ..threads import run_in_thread

RERANK_PATHS = ("/rerank", "/_esrerank/rerank", "/v1/rerank", "/v2/rerank")
MAX_DOCUMENTS = 1000
MAX_RANK_FIELDS = 32
MAX_TOTAL_CHARACTERS = 2_000_000  # that are encoded for one request
MAX_FIELD_NAME_CHARACTERS = 256
# OpenSearch's Cohere connector parses a number of over 18 characters as a BigDecimal, and fails.
SCORE_DECIMALS = 8

FieldName = Annotated[str, Meta(max_length=MAX_FIELD_NAME_CHARACTERS)]


class RerankRequest(msgspec.Struct):
    """Cohere's other keys, such as `model` and `max_tokens_per_doc`, are allowed and ignored."""

    query: Annotated[str, Meta(min_length=1, max_length=MAX_QUERY_CHARACTERS)]
    documents: Annotated[list[str | dict[str, Any]], Meta(max_length=MAX_DOCUMENTS)]
    top_n: Annotated[int, Meta(ge=1)] | None = None
    rank_fields: Annotated[list[FieldName], Meta(max_length=MAX_RANK_FIELDS)] | None = None
    return_documents: bool | None = None


def handle_rerank(request: Request, ranker: Ranker) -> Response:
    """Order the documents in `request` with `ranker`, and return Cohere's response."""
    parameters = _parse_request(request)
    # A repeated field would multiply the size of each text.
    fields = list(dict.fromkeys(parameters.rank_fields or ["text"]))
    texts = [
        _extract_text(document, fields, position)
        for position, document in enumerate(parameters.documents)
    ]
    character_count = sum(min(len(text), MAX_TEXT_CHARACTERS) for text in texts)
    if character_count > MAX_TOTAL_CHARACTERS:
        raise make_argument_error(
            f"documents must have at most {MAX_TOTAL_CHARACTERS:,} characters in all, counting "
            f"the first {MAX_TEXT_CHARACTERS:,} of each, got {character_count:,}"
        )
    ranking = run_in_thread(lambda: ranker.rank_texts(parameters.query, texts))
    scores = ranking.compute_relevance().tolist()

    order = ranking.adjusted_distances.argsort(kind="stable").tolist()  # unreadable texts are last
    results = []
    for position in order[: parameters.top_n]:
        score = round(scores[position], SCORE_DECIMALS)
        result: dict[str, Any] = {"index": position, "relevance_score": score}
        if parameters.return_documents:
            document = parameters.documents[position]
            result["document"] = {"text": document} if isinstance(document, str) else document
        results.append(result)
    meta = {"api_version": {"version": "1" if request.path.startswith("/v1") else "2"}}
    return Response.from_json({"id": str(uuid.uuid4()), "results": results, "meta": meta})


def _parse_request(request: Request) -> RerankRequest:
    """The body is JSON whatever its Content-Type, since `curl -d` labels it as a form."""
    request = request._replace(headers={**request.headers, "content-type": "application/json"})
    try:
        return msgspec.json.decode(decompress_request(request).body, type=RerankRequest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise make_argument_error(f"cannot read the request: {error}") from error


def _extract_text(document: str | dict[str, Any], fields: list[str], position: int) -> str:
    if isinstance(document, str):
        return document
    texts = [document[name] for name in fields if isinstance(document.get(name), str)]
    if not texts:
        raise make_argument_error(f"documents[{position}] has no text in {' or '.join(fields)}")
    return "\n".join(texts)
