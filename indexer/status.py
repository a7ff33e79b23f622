"""The checks of `esrerank status`. Each problem is reported with its remedy."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from elasticsearch import AuthorizationException, Elasticsearch

from esrerank.dsl.values import Json
from esrerank.engine.client import Upstream
from esrerank.engine.connection import Connection
from esrerank.engine.errors import UpstreamStatusError
from esrerank.engine.searcher import FALLBACK_PAGE_SIZE, Hit, Searcher
from esrerank.errors import EngineError, EsrerankError, RefusedError
from esrerank.model import codec
from esrerank.model.encoder import Model
from esrerank.plurals import format_count
from esrerank.proxy.health import check_engine
from esrerank.ranking.cuda import find_gpu_problem
from esrerank.settings import Settings
from esrerank.vector_index.fields import IndexFields, get_configured_fields
from esrerank.vector_index.reader import EngineReader
from esrerank.vector_index.status import Problem, SyncError
from esrerank.vector_index.sync import inspect_index

from . import replicas
from .client import open_client
from .generations import AliasState, Generation, Generations
from .language import find_language_problem
from .mapping import has_english_analyzer

SAMPLE_SIZE = 1000  # documents
MIN_ENGINE_VERSIONS = {"Elasticsearch": (7, 17), "OpenSearch": (2, 0)}
REBUILD_ADVICE = "run esrerank index"

Subject = Literal[
    "model",
    "device",
    "engine",
    "index",
    "copies",
    "encodings",
    "fields",
    "vectors",
    "language",
    "last build",
    "old index",
]


class Finding(NamedTuple):
    """The result of one check. The field names are the keys of `status --json`."""

    subject: Subject
    fact: str
    problem: bool = False


def run_checks(
    connection: Connection, settings: Settings, proxy: Connection | None = None
) -> Iterator[Finding]:
    """Check the model, device and index of `settings`, and the engine at `connection`.

    `proxy` is a running proxy to ask about its vector index. A check is skipped if one that it
    depends on has failed.
    """
    model = None
    try:
        model = Model(settings.model)
        yield Finding("model", f"{settings.model or 'bundled'}, {model.manifest.fingerprint}")
    except EsrerankError as error:
        yield Finding("model", f"{error}; copy it again, or leave --model out", True)
    yield _check_device(settings)
    try:
        with open_client(connection) as client:
            yield _check_engine_version(client, connection)
    except EsrerankError as error:
        yield Finding("engine", f"{error}; check --url, and that the engine is running", True)
        return
    try:
        with open_client(connection) as client:
            yield from _check_index(client, connection, settings, model)
    except EsrerankError as error:
        yield Finding("index", str(error), True)
    if proxy:
        yield _check_proxy(proxy, settings)


def _check_device(settings: Settings) -> Finding:
    if settings.device == "cpu":
        return Finding("device", "CPU")
    requires_gpu = settings.device == "gpu"
    if problem := find_gpu_problem():
        fact = problem if requires_gpu else "CPU, as no GPU is usable"
        return Finding("device", fact, requires_gpu)
    return Finding("device", "GPU" if requires_gpu else "CPU, and GPU for large jobs")


def _check_engine_version(client: Elasticsearch, connection: Connection) -> Finding:
    try:
        info = client.info()
    except AuthorizationException:
        return Finding("engine", f"{connection.url}, whose version these credentials cannot read")
    version = info["version"]["number"]
    product = "OpenSearch" if "OpenSearch" in info.body.get("tagline", "") else "Elasticsearch"
    if (product, version) == ("OpenSearch", "7.10.2"):
        return Finding("engine", f"OpenSearch at {connection.url}, in compatibility mode")
    fact = f"{product} {version} at {connection.url}"
    min_major, min_minor = MIN_ENGINE_VERSIONS[product]
    if tuple(map(int, version.split(".")[:2])) < (min_major, min_minor):
        return Finding("engine", f"{fact}: upgrade it to {min_major}.{min_minor}", True)
    return Finding("engine", fact)


def _check_index(
    client: Elasticsearch, connection: Connection, settings: Settings, model: Model | None
) -> Iterator[Finding]:
    (name,) = settings.index
    engine = Upstream(connection, settings.timeout)
    check_engine(engine, connection, settings)
    state = AliasState()
    # It may be another program's index, or these credentials may only search it.
    with suppress(RefusedError, AuthorizationException):
        state = Generations(client, name).fetch_state()
    live, count = state.live, client.count(index=name)["count"]
    if live:
        yield from _check_live_generation(client, live, count)
    else:
        fact = f"{name} is not known as built by esrerank, {count:,} documents"
        yield Finding("index", fact if count else f"{fact}: give it some", not count)
    fields = get_configured_fields(settings)
    try:
        fields = inspect_index(EngineReader(engine, name, connection.credentials), settings)
        yield _check_fields(fields, settings)
    except (EngineError, SyncError) as error:
        reason, message = Problem.from_error(error)
        yield Finding("vectors", f"dense retrieval is off ({reason}): {message}", True)
    if model and count:
        hits = _sample_documents(Searcher(engine, name, connection.credentials), fields)
        yield _check_encodings(hits, model, count, is_managed=bool(live))
        texts = (hit.get_text(fields.title) for hit in hits)
        is_english = bool(live and has_english_analyzer(live.mappings))
        if problem := find_language_problem(texts, model, name, has_english_analyzer=is_english):
            yield Finding("language", problem, True)
    if live:
        yield _describe_last_build(live, state)
    for generation in state.generations:
        if generation != live and (leak := _describe_leak(generation)):
            remedy = f"delete it by sending DELETE /{generation.name} to the engine"
            yield Finding("old index", f"{generation.name} {leak}: {remedy}", True)


def _check_live_generation(
    client: Elasticsearch, live: Generation, count: int
) -> Iterator[Finding]:
    problem, incomplete_copies = _describe_leak(live), []
    expected_count = live.meta["counts"]["entries"]
    if count != expected_count:
        problem = problem or f"was built with {expected_count:,}"
    elif live.meta["format"] > 1:  # format 1 recorded no write count
        with suppress(AuthorizationException):
            if replicas.count_writes(client, live.name) != live.meta["writes"]:
                problem = problem or "was edited after it was built"
            incomplete_copies = replicas.find_incomplete_copies(client, live.name)
    fact = f"{live.meta['alias']} is {live.name}, {count:,} documents"
    if problem:
        fact += f", but {problem}: {REBUILD_ADVICE}"
    yield Finding("index", fact, bool(problem))
    if incomplete_copies:
        shards = ", ".join(f"shard {copy.shard} on node {copy.node}" for copy in incomplete_copies)
        fact = f"question bodies or known duplicates are missing from {shards}: {REBUILD_ADVICE}"
        yield Finding("copies", fact, True)


def _describe_leak(generation: Generation) -> str | None:
    """Return how searches can recover customers' words from `generation`, or None."""
    index_format, counts = generation.meta["format"], generation.meta["counts"]
    if index_format == 1 and counts["duplicates"]:
        return "has format 1, from which searches can read back known duplicates"
    if index_format == 2 and counts["private_duplicates"]:
        return "has format 2, whose embeddings let searches test names from --duplicates"
    return None


def _check_fields(fields: IndexFields, settings: Settings) -> Finding:
    """Name the `fields` that the proxy reads, and those of `settings` that it cannot use."""
    parts = [f"title {' or '.join(fields.title)}", f"body {' and '.join(fields.body) or 'none'}"]
    if fields.partition:
        parts.append(f"partition {fields.partition}")
    if fields.copy_to:
        parts.append(f"copied to {' and '.join(fields.copy_to)}")
    usable_names = {"", *fields.title, *fields.body, *fields.copy_to}
    problems = [
        f"--answer-field {name} is not in the mapping"
        for name in settings.answer_field
        if name not in usable_names
    ]
    if settings.partition_field and not fields.partition:
        problems.append(f"--partition-field {settings.partition_field} must be a keyword field")
    return Finding("fields", "; ".join(parts + problems), bool(problems))


def _check_proxy(proxy: Connection, settings: Settings) -> Finding:
    """Ask `proxy` whether its vector index of the index of `settings` is current."""
    (name,) = settings.index
    searcher = Searcher(Upstream(proxy, settings.timeout), name, {})
    try:
        status = searcher.get("/_esrerank/health").get("vector_index", {}).get(name)
    except EsrerankError as error:
        return Finding("vectors", f"{error}; check --proxy", True)
    if not status:
        return Finding("vectors", f"{proxy.url} has no vector index of {name}", True)
    state = f"{status['state']} ({status['reason']})" if status["reason"] else status["state"]
    fact = (
        f"{state} at {proxy.url}, {status['documents']:,} documents, lag {status['lag_seconds']} s"
    )
    return Finding("vectors", fact, bool(status["reason"]))


def _sample_documents(searcher: Searcher, fields: IndexFields) -> list[Hit]:
    body: Json = {
        "query": {"function_score": {"random_score": {}}},
        "size": SAMPLE_SIZE,
        "_source": False,
        **fields.build_fetch_options(include_body=False),
    }
    try:
        return searcher.search(body).hits
    except UpstreamStatusError:
        return searcher.search(body | {"size": FALLBACK_PAGE_SIZE}).hits


def _check_encodings(hits: list[Hit], model: Model, count: int, *, is_managed: bool) -> Finding:
    """Check which of `hits`, a sample of `count` documents, `model` has encoded."""
    encodings = [hit.fields.get(codec.FIELD, [""])[0] for hit in hits]
    current_count = sum(
        codec.is_from_model(codec.decode_base64(value), model.manifest) for value in encodings
    )
    percentage = 100 * current_count // max(1, len(hits))  # rounded down, so 100 means all
    fact = f"{percentage}% are this model's"
    if count > len(hits):
        fact += f", of {len(hits):,} sampled"
    is_incomplete = current_count < len(hits)
    if is_incomplete:
        fact += "; the proxy encodes the rest"
        fact += f", without their known duplicates: {REBUILD_ADVICE}" if is_managed else ""
    return Finding("encodings", fact, is_managed and is_incomplete)


def _describe_last_build(live: Generation, state: AliasState) -> Finding:
    parts = [live.meta["built"], format_count(live.meta["counts"]["duplicates"], "known duplicate")]
    if state.previous:
        parts.append(f"rollback goes to that of {state.previous.meta['built']}")
    if state.building:
        parts.append(f"one is unfinished since {state.building.meta['built']}")
    return Finding("last build", "; ".join(parts))
