"""Select what to evaluate: the user's index, a running proxy, or temporary indices."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from esrerank.dsl.values import Json
from esrerank.engine.client import Upstream
from esrerank.engine.connection import Connection
from esrerank.engine.errors import UpstreamStatusError
from esrerank.engine.searcher import Searcher
from esrerank.errors import EngineError, InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.files import iter_paraphrases, iter_rows
from esrerank.indexer.readers import Columns, Row
from esrerank.indexer.sync import Options
from esrerank.model.encoder import Model
from esrerank.proxy.default_query import fetch_index_fields
from esrerank.proxy.service import Proxy
from esrerank.ranking.distance import Scorer
from esrerank.ranking.ranker import Ranker
from esrerank.settings import JOB_TIMEOUT, Settings

from ..data.training_texts import build_training_text_predicate
from .checks import exclude_private_queries
from .queries import LabeledQuery, read_linked_rows, read_queries
from .replay import QueryRunner
from .report import Report, build_report
from .scratch import create_temporary_index, fetch_index_rows
from .template import build_default_template

LOAD_TIMEOUT_SECONDS = 3600  # seconds to wait for the vectors, without which nothing is measured


@dataclass(frozen=True)
class Evaluation:
    files: Sequence[Path]
    connection: Connection  # to the engine
    proxy: Connection | None  # a running one, to measure in place of our own
    settings: Settings
    models: Sequence[Path | None]
    template: Json | None  # None selects the default query
    # For temporary indices.
    faq: Sequence[Path]
    duplicates: Sequence[Path]
    columns: Columns
    options: Options
    holdout: float | None
    seed: int

    def build_reports(self) -> list[Report]:
        """Return one report for each of `models`."""
        linked = [rows for path in self.files if (rows := read_linked_rows(path))]
        if self.faq and (linked or self.holdout):
            raise InputError("FILE brings its own entries here: leave --faq out")
        if self.holdout:
            return self._evaluate_on_temporary_indices(self._read_rows(self.files))
        if len(linked) == len(self.files):
            return self._evaluate_on_temporary_indices(itertools.chain(*linked))
        queries = read_queries(self.files, self.columns)
        if not queries:
            raise InputError(f"{self.files[0]} has no questions")
        if self.faq:
            return self._evaluate_on_temporary_indices(self._read_rows(self.faq), queries)
        if not self.settings.index:
            raise InputError("name what to search, with --index or --faq")
        index = self.settings.index[0]
        if len(self.models) > 1:
            rows = fetch_index_rows(self.connection, index, self.options)
            return self._evaluate_on_temporary_indices(rows, queries)
        if self.duplicates or self.options.mapping or self.options.language:
            raise InputError(
                "--duplicates, --mapping and --language shape a scratch index: add --faq"
            )
        if self.proxy:
            return [self._evaluate_running_proxy(self.proxy, index, queries)]
        predicate = build_training_text_predicate(Model(self.models[0]).manifest.provenance)
        return [self._evaluate_in_process(index, self.models[0], queries, [predicate])]

    def _evaluate_on_temporary_indices(
        self, rows: Iterable[Row], queries: Sequence[LabeledQuery] = ()
    ) -> list[Report]:
        """Index `rows` with each model. Without `queries`, test on held-out known duplicates."""
        if self.proxy:
            raise InputError("this needs a scratch index, which a running --proxy does not serve")
        models = [(directory, Model(directory)) for directory in self.models]
        prefix = self.settings.index[0] if self.settings.index else "esrerank"
        with build_corpus(rows, iter_paraphrases(self.duplicates, self.columns)) as corpus:
            duplicate_count = 0 if queries else corpus.counts.duplicates
            training_predicates = [
                build_training_text_predicate(model.manifest.provenance, duplicate_count)
                for _, model in models
            ]
            queries = queries or [
                LabeledQuery(text, entry_id, f"entry {entry_id}")
                for entry_id, text in corpus.hold_out(self.holdout or 1.0, self.seed)
            ]
            if not queries:
                raise InputError("there are no known duplicates to hold out and test on")
            reports = []
            for directory, model in models:
                with create_temporary_index(
                    self.connection, prefix, corpus, model, self.options
                ) as index:
                    reports.append(
                        self._evaluate_in_process(index, directory, queries, training_predicates)
                    )
            return reports

    def _evaluate_in_process(
        self,
        index: str,
        model: Path | None,
        queries: Sequence[LabeledQuery],
        training_predicates: Sequence[Callable[[str], bool]],
    ) -> Report:
        """A query that satisfies any of `training_predicates` is excluded for every model."""
        ranker = Ranker(Model(model), Scorer(self.settings.device))

        def create_runner(stack: ExitStack, directory: Path, window: int) -> QueryRunner:
            settings = replace(self.settings, index=(index,), model=model, window=window)
            proxy = Proxy(
                self.connection, settings, LOAD_TIMEOUT_SECONDS, ranker=ranker, directory=directory
            )
            stack.callback(proxy.close)
            proxy.check()
            searcher = Searcher(proxy, index, self.connection.credentials)
            return self._create_runner(searcher, window)

        name = str(model or "the bundled model")
        new_queries = [
            query
            for query in queries
            if not any(is_trained(query.text) for is_trained in training_predicates)
        ]
        if not new_queries:
            raise InputError("nothing to test: the model was tuned on all of these questions")
        with ExitStack() as stack:
            # The proxies for all windows share one vector index.
            temporary = TemporaryDirectory(prefix="esrerank-vectors-", ignore_cleanup_errors=True)
            runner_factory = partial(create_runner, stack, Path(stack.enter_context(temporary)))
            runner = runner_factory(self.settings.window)
            test_queries = exclude_private_queries(runner.searcher, self.connection, new_queries)
            return build_report(name, runner, test_queries, len(queries), runner_factory)

    def _evaluate_running_proxy(
        self, proxy: Connection, index: str, queries: Sequence[LabeledQuery]
    ) -> Report:
        searcher = Searcher(Upstream(proxy, JOB_TIMEOUT), index, proxy.credentials)
        try:
            health = searcher.get("/_esrerank/health")
        except UpstreamStatusError as error:
            raise EngineError(f"{proxy.url} is no working esrerank proxy: {error}") from error
        runner = self._create_runner(searcher, health["window"])
        test_queries = exclude_private_queries(searcher, self.connection, queries)
        return build_report(f"model {health['model']}", runner, test_queries, len(queries), None)

    def _create_runner(self, searcher: Searcher, window: int) -> QueryRunner:
        fields = fetch_index_fields(searcher, self.settings)
        template = self.template or build_default_template(fields)
        return QueryRunner(searcher, template, fields.title, window)

    def _read_rows(self, paths: Sequence[Path]) -> Iterable[Row]:
        return iter_rows(paths, self.columns, may_be_empty=True)
