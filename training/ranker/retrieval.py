"""The engine's BM25 results for a task's searches, in the query shapes that applications send."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from esrerank.dsl.values import Json
from esrerank.engine.connection import Connection
from esrerank.engine.errors import get_error_reason
from esrerank.errors import EngineError
from esrerank.indexer.client import open_client
from esrerank.indexer.sync import Options
from esrerank.model.codec import ID_FIELD
from esrerank.model.encoder import Model
from esrerank.model.terms import WORD

from ..evaluation.scratch import create_temporary_index
from .tasks import (
    KINDS_BEYOND_TITLE,
    Search,
    Task,
    add_codes,
    generate_altered_searches,
    generate_literal_searches,
    generate_off_topic_searches,
    generate_synonym_searches,
    open_corpus,
)

REAL_SEARCH_COUNT = 600  # for each task; one that has fewer repeats them in other shapes
SYNTHETIC_SEARCH_COUNT = 50  # of each kind
DUPLICATES_PER_ENTRY = 15  # on average, in the index that has them
RETRIEVAL_DEPTH = 100  # hits; a neighbor beyond the window also has a BM25 score
MSEARCH_SIZE = 100
FIELDS = ["question^2", "answer", "sku"]
MAX_WILDCARD_WORDS = 50
TITLE_MATCH, NO_ENGINE = "match", "no engine"


def _build_multi_match(text: str, **options: Any) -> Json:
    return {"multi_match": {"query": text, "fields": FIELDS, **options}}


def _build_search_ui_query(text: str) -> Json:
    variants = [{"type": name} for name in ("cross_fields", "phrase", "phrase_prefix")]
    fields = ["question^3", *FIELDS[1:]]
    clauses = [
        _build_multi_match(text, fields=fields, **variant)
        for variant in ({"operator": "and"}, *variants)
    ]
    return {"bool": {"should": clauses}}


def _build_wildcard_query(text: str, separator: str) -> Json:
    """The engine gives a word with a wildcard a constant score."""
    words = separator.join(WORD.findall(text)[:MAX_WILDCARD_WORDS])
    return {"simple_query_string": {"query": f"{words}*", "fields": FIELDS}}


SHAPES: dict[str, Callable[[str], Json]] = {
    TITLE_MATCH: lambda text: {"match": {"question": text}},
    "multi_match": _build_multi_match,
    "and": lambda text: _build_multi_match(text, operator="and"),
    "Search UI": _build_search_ui_query,
    "star": lambda text: _build_wildcard_query(text, " "),
    "stars": lambda text: _build_wildcard_query(text, "* "),
    NO_ENGINE: lambda _: {"match_none": {}},
}
SHAPE_POPULATION = [*["multi_match"] * 3, TITLE_MATCH, *SHAPES]  # a repeated one is drawn more


class Retrieval(NamedTuple):
    search: Search
    shape: str
    bm25_scores: dict[str, float]  # by id, best first


class Run(NamedTuple):
    """One index of a task, and the searches that were sent to it."""

    task: Task
    retrievals: list[Retrieval]


def iter_runs(
    connection: Connection, model: Model, task: Task, other_tasks: Sequence[Task]
) -> Iterator[Run]:
    """Yield a run of `task` without known duplicates and, if it has any, a run with them."""
    generator = random.Random(task.name)
    task = add_codes(task, generator)
    real_searches = generator.sample(task.searches, min(REAL_SEARCH_COUNT, len(task.searches)))
    repeat_count = min(len(SHAPE_POPULATION), REAL_SEARCH_COUNT // len(real_searches))
    requests = [
        (search, shape)
        for search in real_searches
        for shape in generator.sample(SHAPE_POPULATION, repeat_count)
    ]
    count = SYNTHETIC_SEARCH_COUNT
    for search in (
        *generate_literal_searches(task, count, generator),
        *generate_synonym_searches(task, count, generator),
        *generate_altered_searches(task, count, generator),
        *generate_off_topic_searches(other_tasks, count, generator),
    ):
        requests.append((search, generator.choice(_select_shapes(search))))
    yield retrieve_hits(connection, model, task._replace(duplicates=[]), requests)
    if task.duplicates:
        duplicate_count = min(len(task.duplicates), DUPLICATES_PER_ENTRY * len(task.entries))
        duplicates = generator.sample(task.duplicates, duplicate_count)
        yield retrieve_hits(connection, model, task._replace(duplicates=duplicates), requests)


def retrieve_hits(
    connection: Connection, model: Model, task: Task, requests: Sequence[tuple[Search, str]]
) -> Run:
    """Send each search of `requests`, in its shape, to a temporary index of `task`."""
    options = Options({"mappings": {"properties": {"sku": {"type": "text"}}}})
    fetch = {"size": RETRIEVAL_DEPTH, "stored_fields": "_none_", "docvalue_fields": [ID_FIELD]}
    retrievals = []
    with (
        open_corpus(task) as corpus,
        create_temporary_index(connection, "fit", corpus, model, options) as index,
        open_client(connection) as client,
    ):
        for start in range(0, len(requests), MSEARCH_SIZE):
            batch = requests[start : start + MSEARCH_SIZE]
            lines: list[Json] = []
            for search, shape in batch:
                lines += [{}, {"query": SHAPES[shape](search.expanded_text or search.text)} | fetch]
            responses = client.msearch(index=index, searches=lines)["responses"]
            for (search, shape), response in zip(batch, responses, strict=True):
                if "error" in response:
                    reason = get_error_reason(response["error"])
                    raise EngineError(f"the search {search.text!r} failed: {reason}")
                hits = response["hits"]["hits"]
                scores = {hit["fields"][ID_FIELD][0]: hit["_score"] for hit in hits}
                retrievals.append(Retrieval(search, shape, scores))
    return Run(task, retrievals)


def _select_shapes(search: Search) -> list[str]:
    """Return the shapes in which the synthetic `search` can find its entry."""
    if search.kind in KINDS_BEYOND_TITLE:
        excluded = {TITLE_MATCH, NO_ENGINE}
    elif search.expanded_text:
        excluded = set(SHAPES) - {TITLE_MATCH, "multi_match"}
    else:
        excluded = set()
    return [shape for shape in SHAPE_POPULATION if shape not in excluded]
