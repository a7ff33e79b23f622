"""Measure how often the first hit is right, through the proxy, with each FAQ left out of the fit.

    python benchmarks/quality.py --cache DIRECTORY [--model DIRECTORY] [--as-is] [PART...]

The parts are `real`, `answers`, `literal`, `shapes`, `recall`, `known` and `further`. Each figure
has its 95% interval. `--write` fits on every task, which makes the bundled default-ranker.json.
"""

import argparse
import json
import pickle
import random
import shutil
import sys
import tempfile
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from baselines import BM25_WEIGHT, MiniLM
from harness import DATA, http, read_csv, run_command, run_engine, run_proxy

from esrerank import read_rows
from esrerank.engine.connection import Connection
from esrerank.indexer.sync import Options
from esrerank.model.encoder import Model
from esrerank.model.manifest import BUNDLED, Weights
from esrerank.model.markup import strip_html
from esrerank.model.passages import MAX_TEXT_CHARACTERS
from esrerank.model.terms import WORD
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker
from esrerank.training.evaluation.scratch import create_temporary_index
from esrerank.training.ranker.observations import Observation, observe_run
from esrerank.training.ranker.retrieval import iter_runs
from esrerank.training.ranker.run import save_weights
from esrerank.training.ranker.tasks import (
    Search,
    Task,
    add_codes,
    generate_literal_searches,
    open_corpus,
    read_task,
)
from esrerank.training.ranker.weights import fit_weights

HELP_CENTRES = ["gnome", "deltachat"]
LONG_ARTICLES = ["mtrag-govt", "mtrag-cloud"]
INTENTS = ["curekart", "powerplay11", "banking77", "clinc150", "vaccine"]
TWELVE_TASKS = [*HELP_CENTRES, "stackfaq", "covid", "startups", *INTENTS, *LONG_ARTICLES]
OTHER_LANGUAGES = ["covid-de", "massive-es", "massive-ja"]
FURTHER_EXPORTS = {"health": "Mental_Health_FAQ.csv", "ada": "stackexchange-cardano"}
PART_TASKS = {
    "real": TWELVE_TASKS,
    "answers": TWELVE_TASKS,
    "literal": TWELVE_TASKS,
    "shapes": HELP_CENTRES,
    "recall": [*HELP_CENTRES, "covid", "startups", *LONG_ARTICLES],
    "known": ["banking77", "clinc150"],
    "further": list(FURTHER_EXPORTS),
}
OTHER_MODEL = Path(__file__).parents[1] / "tests/format_1/model"
MAX_SEARCHES = 600  # of each task
LITERAL_SEARCH_COUNT = 150  # of each kind
LITERAL_KINDS = ("keywords", "half-typed", "answer words", "code")
CHUNK_CHARACTERS, CHUNK_TOKENS = 800, 256
CATEGORY_COUNT = 8
FIELDS = ["question^2", "answer"]

BodyBuilder = Callable[[str], dict]
Measurement = tuple[str, list[bool]]  # a label, and whether each search succeeded


def build_multi_match(text: str, **options: Any) -> dict:
    return {"query": {"multi_match": {"query": text, "fields": FIELDS, **options}}}


def build_match(text: str) -> dict:
    return {"query": {"match": {"question": text}}}


def build_trailing_wildcard(text: str) -> dict:
    words = " ".join(WORD.findall(text))
    return {"query": {"simple_query_string": {"query": f"{words}*", "fields": FIELDS}}}


def build_function_score(text: str) -> dict:
    functions = [{"filter": {"term": {"category": "0"}}, "weight": 1.05}]
    return {"query": {"function_score": build_multi_match(text) | {"functions": functions}}}


SHAPES: dict[str, BodyBuilder] = {
    "operator: and": lambda text: build_multi_match(text, operator="and"),
    "a clause for each word": lambda text: {
        "query": {"bool": {"must": [build_multi_match(word)["query"] for word in text.split()]}}
    },
    "a trailing *": build_trailing_wildcard,
    "a tie-breaker": lambda text: build_multi_match(text) | {"sort": ["_score", {"page": "asc"}]},
    "collapse": lambda text: build_multi_match(text) | {"collapse": {"field": "page"}},
    "function_score": build_function_score,
}


class EmbeddingCache:
    """Wraps `encode`, and keeps each text's embedding in the file at `path`."""

    def __init__(self, encode: Callable[[list[str]], np.ndarray], path: Path) -> None:
        self._encode, self._path = encode, path
        self._embeddings = pickle.loads(path.read_bytes()) if path.exists() else {}

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each of `texts`."""
        if new_texts := [text for text in dict.fromkeys(texts) if text not in self._embeddings]:
            self._embeddings.update(zip(new_texts, self._encode(new_texts), strict=True))
        return np.array([self._embeddings[text] for text in texts]) if texts else self._encode([])

    def save(self) -> None:
        """Write the embeddings to the file."""
        self._path.write_bytes(pickle.dumps(self._embeddings))


class CachedModel(Model):
    """A model that encodes a document's text only once, however many indices it is in."""

    def __init__(self, directory: Path, cache_directory: Path) -> None:
        super().__init__(directory)
        path = cache_directory / f"embeddings-{self.manifest.fingerprint}.pickle"
        self.cache = EmbeddingCache(super().encode, path)

    def encode(self, texts: Sequence[str], *, query: bool = False) -> np.ndarray:
        return super().encode(texts, query=True) if query else self.cache.encode(texts)


def read_further_task(name: str, export: str) -> Task:
    """Return a task with model-written, model-labelled searches, which name entries by position."""
    rows = read_rows(DATA.parent / "exports" / export)
    answered = [row for row in rows if row.answer and not row.duplicate_of][:200]
    entries = [
        {"id": str(position), "question": row.question, "answer": row.answer}
        for position, row in enumerate(answered)
    ]
    searches = [
        Search(row["question"], frozenset(row["entries"].split()))
        for row in read_csv(Path(__file__).with_name("rewordings.csv"))
        if row["faq"] == name
    ]
    return Task(name, entries, searches, [])


def read_all_tasks() -> list[Task]:
    """Return every task that the default ranker is fitted on."""
    tasks = [read_task(DATA / name) for name in TWELVE_TASKS + OTHER_LANGUAGES]
    tasks += [read_further_task(*item) for item in FURTHER_EXPORTS.items()]
    return tasks


def sample_searches(task: Task) -> list[Search]:
    """Return up to MAX_SEARCHES of the searches of `task` that have an entry."""
    answerable = [search for search in task.searches if search.relevant_ids]
    return random.Random(1).sample(answerable, min(MAX_SEARCHES, len(answerable)))


def fetch_hits(url: str, index: str, bodies: Sequence[dict]) -> Iterator[list[dict]]:
    """Yield the hits of each of `bodies`, from `index` at `url`."""
    headers = {"Content-Type": "application/x-ndjson"}
    for start in range(0, len(bodies), 20):
        batch = (body | {"_source": False} for body in bodies[start : start + 20])
        lines = "".join(f"{{}}\n{json.dumps(body)}\n" for body in batch)
        response = http.request("POST", f"{url}/{index}/_msearch", body=lines, headers=headers)
        yield from (result["hits"]["hits"] for result in response.json()["responses"])


def check_hits(
    url: str, index: str, searches: Sequence[Search], build_body: BodyBuilder = build_multi_match
) -> list[bool]:
    """Return whether each of `searches` gets a relevant hit. The default `size` is 1."""
    bodies = [{"size": 1} | build_body(search.text) for search in searches]
    return [
        any(hit["_id"] in search.relevant_ids for hit in hits)
        for search, hits in zip(searches, fetch_hits(url, index, bodies), strict=True)
    ]


def fetch_answer(url: str, index: str, text: str) -> dict:
    """Return the response of `answer` to `text`."""
    parameters = {"q": text, "index": index, "size": "1"}
    return http.request("GET", f"{url}/_esrerank/answer", fields=parameters).json()


def wait_for_passages(url: str, index: str) -> None:
    """Wait until the proxy at `url` has loaded the titles and the passages of `index`."""
    for _ in range(3000):
        is_scanned = fetch_answer(url, index, "How do I begin?")["scanned"]
        if is_scanned and http.request("GET", f"{url}/_esrerank/health").json()["status"] == "ok":
            return
        time.sleep(0.3)
    sys.exit(f"the proxy did not load the passages of {index}")


def format_interval(groups: Sequence[Sequence[bool]]) -> str:
    """Return the mean of the shares in `groups`, with its 95% interval."""
    shares, sizes = np.array([[np.mean(group), len(group)] for group in groups if group]).T
    radius = 1.96 * np.sqrt((shares * (1 - shares) / sizes).sum()) / len(shares)
    return f"{shares.mean():.3f} ±{radius:.3f}"


class TaskBenchmark(NamedTuple):
    """The parts of the benchmark for one task. `model_directory` has that task's ranker."""

    url: str
    task: Task
    model: Model
    model_directory: Path
    cache_directory: Path

    def measure_real(self) -> Iterator[Measurement]:
        searches = sample_searches(self.task)
        with self._create_index(self.task) as index, self._serve(index) as proxy:
            yield from self._compare("P@1", proxy, index, searches)
            yield "P@1, MiniLM hybrid", self._check_hybrid(index, searches)
        if any(entry["answer"] for entry in self.task.entries):
            with (
                create_app_index(self.url, self.task) as index,
                self._serve(index, "--field", "title") as proxy,
            ):
                fields = ["title^2", "body"]
                yield (
                    "P@1, an app's index",
                    check_hits(
                        proxy, index, searches, lambda text: build_multi_match(text, fields=fields)
                    ),
                )

    def measure_further(self) -> Iterator[Measurement]:
        with self._create_index(self.task) as index, self._serve(index) as proxy:
            yield from self._compare("further FAQs", proxy, index, sample_searches(self.task))

    def measure_answers(self) -> Iterator[Measurement]:
        """A quarter of the entries are removed, so that their searches have no answer."""
        entries = self.task.entries
        kept = random.Random(2).sample(entries, len(entries) - len(entries) // 4)
        kept_ids, searches = {entry["id"] for entry in kept}, sample_searches(self.task)
        outcomes = []
        with (
            self._create_index(self.task._replace(entries=kept)) as index,
            self._serve(index) as proxy,
        ):
            for search in searches:
                response = fetch_answer(proxy, index, search.text)
                best = response["answer"] or next(iter(response["runners_up"]), {})
                is_correct = best.get("id") in search.relevant_ids
                outcomes.append((response["verdict"], is_correct, search.relevant_ids & kept_ids))
        for name in ("answer", "suggestion"):
            given = [is_correct for verdict, is_correct, _ in outcomes if verdict == name]
            yield f"{name}s that are right", given
            yield (
                f"answerable searches with a right {name}",
                [verdict == name and is_correct for verdict, is_correct, ids in outcomes if ids],
            )

    def measure_literal(self) -> Iterator[Measurement]:
        generator = random.Random(3)
        task = add_codes(self.task, generator)
        searches = list(generate_literal_searches(task, LITERAL_SEARCH_COUNT, generator))
        with self._create_index(task) as index, self._serve(index) as proxy:
            for kind in LITERAL_KINDS:
                if of_kind := [search for search in searches if search.kind == kind]:
                    yield from self._compare(kind, proxy, index, of_kind)

    def measure_shapes(self) -> Iterator[Measurement]:
        searches = sample_searches(self.task)
        with self._create_index(self.task) as index, self._serve(index) as proxy:
            for label, build_body in SHAPES.items():
                yield from self._compare(label, proxy, index, searches, build_body)

    def measure_recall(self) -> Iterator[Measurement]:
        """The filter keeps the category of the search's entry, which has an eighth of them."""
        searches = sample_searches(self.task)
        categories = {
            entry["id"]: entry["category"] for entry in self._add_facets(self.task).entries
        }
        filters = {
            search.text: {"term": {"category": categories[min(search.relevant_ids)]}}
            for search in searches
        }
        builders: dict[str, BodyBuilder] = {
            "recall at 10": lambda text: build_multi_match(text) | {"size": 10},
            "recall at 50": lambda text: build_multi_match(text) | {"size": 50},
            "filtered recall at 10": lambda text: {
                "query": {
                    "bool": {"must": build_multi_match(text)["query"], "filter": filters[text]}
                },
                "size": 10,
            },
        }
        with self._create_index(self.task) as index:
            for window in ("20", "50"):
                with self._serve(index, "--window", window) as proxy:
                    for label, build_body in builders.items():
                        yield (
                            f"{label}, window {window}",
                            check_hits(proxy, index, searches, build_body),
                        )
            for label, build_body in builders.items():
                yield f"{label}, engine", check_hits(self.url, index, searches, build_body)

    def measure_known(self) -> Iterator[Measurement]:
        """The index has `train.csv` as its duplicates. A stale one was built by another model."""
        directory, searches = DATA / self.task.name, sample_searches(self.task)
        files = [directory / "faq.csv", "--duplicates", directory / "train.csv"]
        for state, model in [("current", self.model_directory), ("stale", OTHER_MODEL)]:
            index = f"bench-{state}-{self.task.name}"
            run_command("index", *files, "--index", index, "--model", model)
            with self._serve(index) as proxy:
                label = f"known duplicates, {state}"
                yield from self._compare(label, proxy, index, searches, build_match)

    def _compare(
        self,
        label: str,
        proxy: str,
        index: str,
        searches: Sequence[Search],
        build_body: BodyBuilder = build_multi_match,
    ) -> Iterator[Measurement]:
        yield f"{label}, engine", check_hits(self.url, index, searches, build_body)
        yield f"{label}, esrerank", check_hits(proxy, index, searches, build_body)

    def _check_hybrid(self, index: str, searches: Sequence[Search]) -> list[bool]:
        """Rank every entry by its best chunk's cosine, plus a tenth of its share of BM25."""
        model = MiniLM(max_tokens=CHUNK_TOKENS)
        cache = EmbeddingCache(model.encode, self.cache_directory / "minilm.pickle")
        chunks = [split_chunks(entry) for entry in self.task.entries]
        chunk_vectors = cache.encode([chunk for own_chunks in chunks for chunk in own_chunks])
        cosines = cache.encode([search.text for search in searches]) @ chunk_vectors.T
        cache.save()
        scores = np.maximum.reduceat(cosines, np.cumsum([0, *map(len, chunks[:-1])]), axis=1)
        ids = [entry["id"] for entry in self.task.entries]
        columns = {entry_id: column for column, entry_id in enumerate(ids)}
        bodies = [build_multi_match(search.text) | {"size": 100} for search in searches]
        for row, hits in zip(scores, fetch_hits(self.url, index, bodies), strict=True):
            for hit in hits:
                row[columns[hit["_id"]]] += BM25_WEIGHT * hit["_score"] / hits[0]["_score"]
        return [
            ids[column] in search.relevant_ids
            for search, column in zip(searches, scores.argmax(axis=1), strict=True)
        ]

    @staticmethod
    def _add_facets(task: Task) -> Task:
        entries = [
            entry | {"page": entry["id"], "category": str(position % CATEGORY_COUNT)}
            for position, entry in enumerate(task.entries)
        ]
        return task._replace(entries=entries, duplicates=[])

    @contextmanager
    def _create_index(self, task: Task) -> Iterator[str]:
        connection = Connection.from_url(self.url)
        with (
            open_corpus(self._add_facets(task)) as corpus,
            create_temporary_index(connection, "bench", corpus, self.model, Options()) as index,
        ):
            yield index

    @contextmanager
    def _serve(self, index: str, *options: str) -> Iterator[str]:
        model = str(self.model_directory)
        with run_proxy("--index", index, "--workers", "1", "--model", model, *options) as proxy:
            wait_for_passages(proxy.url, index)
            yield proxy.url


@contextmanager
def create_app_index(url: str, task: Task) -> Iterator[str]:
    """Yield an index of `task` at `url`, with `title` and `body` and no encodings."""
    index, text = f"bench-app-{task.name}", {"type": "text", "analyzer": "english"}
    mappings = {"properties": {"title": text, "body": text}}
    lines = "".join(
        json.dumps(line) + "\n"
        for entry in task.entries
        for line in (
            {"index": {"_id": entry["id"]}},
            {"title": entry["question"], "body": entry["answer"]},
        )
    )
    http.request("PUT", f"{url}/{index}", json={"mappings": mappings})
    try:
        headers = {"Content-Type": "application/x-ndjson"}
        http.request("POST", f"{url}/{index}/_bulk?refresh", body=lines, headers=headers)
        yield index
    finally:
        http.request("DELETE", f"{url}/{index}")


def split_chunks(entry: dict[str, str]) -> list[str]:
    """Return the hybrid's texts for `entry`: each chunk of its answer, after its question."""
    text = strip_html(entry["answer"])[:MAX_TEXT_CHARACTERS]
    chunks = [f"{entry['question']}\n{chunk}" for chunk in textwrap.wrap(text, CHUNK_CHARACTERS)]
    return chunks or [entry["question"]]


class RankerFitter:
    """Fits rankers for `model` on `tasks`, and keeps the engine's results and each fit on disk."""

    def __init__(self, url: str, model: Model, tasks: list[Task], cache_directory: Path) -> None:
        self._url, self._model, self._tasks = url, model, tasks
        self._cache_directory = cache_directory

    def fit_without(self, task: Task | None) -> Weights:
        """Return the weights that fit every task but `task`."""
        name = f"ranker-{self._model.manifest.fingerprint}-{task.name if task else 'all'}.json"
        path = self._cache_directory / name
        if not path.exists():
            # Its searches were also sent to other FAQs, as off-topic ones.
            texts = {search.text for search in task.searches} if task else set()
            observations = [
                each
                for each in self._observations
                if not task or (each.task != task.name and each.search.text not in texts)
            ]
            path.write_bytes(msgspec.json.encode(fit_weights(observations)))
        return msgspec.json.decode(path.read_bytes(), type=Weights)

    @cached_property
    def _observations(self) -> list[Observation]:
        ranker, observations = Ranker(self._model, Scorer("cpu")), []
        for task in self._tasks:
            path = self._cache_directory / f"runs-{task.name}.pickle"
            if not path.exists():
                others = [other for other in self._tasks if other is not task]
                runs = iter_runs(Connection.from_url(self._url), self._model, task, others)
                path.write_bytes(pickle.dumps(list(runs)))
            for run in pickle.loads(path.read_bytes()):
                observations += observe_run(run, ranker)
        return observations


def print_figures(figures: dict[str, dict[str, list[bool]]]) -> None:
    """Print each label of `figures` with the mean of its tasks, and then with each task."""
    for label, by_task in figures.items():
        groups = {"mean": list(by_task.values())}
        if by_task.keys() >= set(LONG_ARTICLES):
            groups["mtrag"] = [by_task[name] for name in LONG_ARTICLES]
            groups["pooled"] = [[outcome for each in by_task.values() for outcome in each]]
        groups |= {name: [outcomes] for name, outcomes in by_task.items() if outcomes}
        intervals = (f"{name} {format_interval(group)}" for name, group in groups.items())
        print(f"{label}:", ", ".join(intervals))


def main(options: argparse.Namespace, url: str, temporary_directory: Path) -> None:
    options.cache.mkdir(parents=True, exist_ok=True)
    model = CachedModel(options.model, options.cache)
    tasks = read_all_tasks()
    fitter = RankerFitter(url, model, tasks, options.cache)
    if options.write:
        options.write.write_bytes(msgspec.json.encode(fitter.fit_without(None)) + b"\n")
    directory = temporary_directory / "model"
    shutil.copytree(options.model, directory, copy_function=shutil.copyfile).chmod(0o700)
    figures: dict[str, dict[str, list[bool]]] = defaultdict(dict)
    for part in options.parts or (() if options.write else PART_TASKS):
        for task in (task for task in tasks if task.name in PART_TASKS[part]):
            if not options.as_is:
                save_weights(directory, model.manifest, fitter.fit_without(task))
            benchmark = TaskBenchmark(url, task, model, directory, options.cache)
            for label, outcomes in getattr(benchmark, f"measure_{part}")():
                figures[label][task.name] = outcomes
                print(f"{task.name}, {label}: {sum(outcomes)} of {len(outcomes)}", file=sys.stderr)
    model.cache.save()
    print_figures(figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--model", type=Path, default=BUNDLED)
    parser.add_argument("--as-is", action="store_true", help="measure the model's own ranker")
    parser.add_argument(
        "--cache",
        type=Path,
        required=True,
        help="keeps embeddings, BM25 results and fits; delete ranker-* after changing a feature",
    )
    parser.add_argument("--write", type=Path, help="fit on every task, and write the weights here")
    arguments = parser.parse_args()
    with run_engine() as engine_url, tempfile.TemporaryDirectory() as temporary:
        main(arguments, engine_url, Path(temporary))
