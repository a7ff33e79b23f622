"""Compare a corpus with the live index, and build a new index if they differ."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from elasticsearch import ApiError, Elasticsearch
from tqdm import tqdm

from esrerank.dsl.values import Json, read_json
from esrerank.errors import EngineError
from esrerank.model import codec
from esrerank.model.encoder import Model
from esrerank.model.manifest import BUNDLED, MANIFEST
from esrerank.settings import LOCK_TIMEOUT

from . import replicas, safety_checks
from .analysis import ENGLISH
from .bulk import BulkLoader
from .client import fetch_page_size
from .corpus import Corpus
from .documents import iter_document_batches
from .former_ids import METADATA_FIELD
from .generations import INDEX_FORMAT, Generation, Generations, LockLostError
from .mapping import INPUT_KEY_FIELD, build_index_body, list_copied_fields
from .privacy import (
    build_secret_settings,
    compute_private_key,
    fetch_secrets,
    generate_secret,
)
from .reuse import EncodingSource

Outcome = Literal["built", "unchanged", "superseded", "would build", "not compared"]


@dataclass(frozen=True)
class Options:
    """How `sync_index` builds an index, and which safety checks it makes."""

    mapping: Json = field(default_factory=dict)
    language: str | None = None  # the name of an analyzer
    omitted_options: set[str] = field(default_factory=set)  # neither set nor reset by this run
    guarded_counts: list[str] = field(default_factory=list)  # the `Counts` that may not halve
    dry_run: bool = False
    lock_timeout: float = LOCK_TIMEOUT
    started_at: float = field(default_factory=time.time)  # before the rows were read
    check_inputs: Callable[[], object] = lambda: None  # raises to abort the run


def sync_index(
    client: Elasticsearch, alias: str, corpus: Corpus, model: Model, options: Options
) -> Outcome:
    """Make `alias` serve `corpus`, encoded by `model`. A failure leaves the alias as it was."""
    generations = Generations(client, alias)
    builder = _IndexBuilder(client, generations, corpus, model, options)
    deadline = time.monotonic() + options.lock_timeout
    while True:  # it repeats only after another run has made progress
        if options.dry_run:
            live = generations.fetch_state().live
        else:
            live = generations.wait_until_unlocked(deadline).live
        options.check_inputs()
        with suppress(LockLostError):
            try:
                if live and (outcome := builder.compare_with_live(live)):
                    return outcome
            except ApiError:
                if generations.fetch_state().live == live:
                    raise
                continue  # other runs have replaced and deleted it
            if options.dry_run:
                return "would build"
            builder.replace_live(live)
            return "built"


class _IndexBuilder:
    """The index that a run would build."""

    def __init__(
        self,
        client: Elasticsearch,
        generations: Generations,
        corpus: Corpus,
        model: Model,
        options: Options,
    ) -> None:
        self._client, self._generations = client, generations
        self._corpus, self._model, self._options = corpus, model, options
        self._body = build_index_body(corpus, options.mapping, options.language)
        fingerprint = model.manifest.fingerprint
        used_options = {
            "duplicates": corpus.has_duplicates_file,
            "language": None if options.language == ENGLISH else options.language,
            "mapping": bool(options.mapping),
        }
        inputs = [INDEX_FORMAT, codec.FORMAT, fingerprint, corpus.digest, self._body, used_options]
        self._digest = hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()
        is_custom_model = fingerprint != read_json(BUNDLED / MANIFEST)["fingerprint"]
        self._metadata = {
            "model": fingerprint,
            "options": used_options | {"model": is_custom_model},
            "counts": msgspec.structs.asdict(corpus.counts),
            "started": options.started_at,
        }
        if corpus.former_keys:
            self._metadata[METADATA_FIELD] = corpus.former_keys

    def compare_with_live(self, live: Generation) -> Outcome | None:
        """Return the outcome if `live` is kept, or None if it is to be replaced.

        Raises `RefusedError` if replacing it could lose or leak content.
        """
        options, counts = self._options, self._corpus.counts
        # A time in the future comes from a host with a wrong clock, and must not block later runs.
        is_superseded = options.started_at < live.meta.get("started", 0) < time.time()
        if self._has_same_digest(live) and self._is_intact(live):
            if not (is_superseded or options.dry_run):
                # Without this, a slower run that started earlier could replace the index.
                self._generations.update_metadata(live, {"started": options.started_at})
            return "unchanged"
        if is_superseded:
            return "superseded"
        safety_checks.check_omitted_options(live, options.omitted_options, counts)
        if options.guarded_counts:
            safety_checks.check_canonical_questions(self._client, live, self._corpus)
            safety_checks.check_shrinkage(live, counts, options.guarded_counts)
        return None

    def replace_live(self, live: Generation | None) -> None:
        """Build the index, and make it live in place of `live`."""
        secret, uses_copy_to = generate_secret(), bool(list_copied_fields(self._corpus))
        settings = self._body["settings"] | build_secret_settings(secret)
        allocation = settings.get(replicas.ALLOCATION_SETTING)
        if uses_copy_to:
            settings |= replicas.PRIMARIES_ONLY
        # The proxy relays the metadata, and a plain digest would confirm a guessed paraphrase.
        metadata = self._metadata | {"digest": compute_private_key(secret, self._digest)}
        with self._generations.build_generation(
            self._body | {"settings": settings}, metadata, expected_live=live
        ) as (write_alias, final_metadata):
            self._load_documents(write_alias, secret, self._find_encoding_source(live))
            if uses_copy_to:
                replicas.finalize_index(self._client, write_alias, allocation)
            final_metadata["writes"] = replicas.count_writes(self._client, write_alias)
            self._options.check_inputs()

    def _load_documents(
        self, write_alias: str, secret: str, encoding_source: EncodingSource | None
    ) -> None:
        total = self._corpus.counts.entries
        batches = iter_document_batches(self._corpus, self._model, secret, encoding_source)
        with tqdm(desc="indexing", total=total, unit=" entries", leave=False, disable=None) as bar:
            BulkLoader(self._client, write_alias).load_batches(batches, bar.update)
        self._client.indices.refresh(index=write_alias)
        if (count := self._client.count(index=write_alias)["count"]) != total:
            raise EngineError(f"the new index has {count:,} documents, and should have {total:,}")

    def _find_encoding_source(self, live: Generation | None) -> EncodingSource | None:
        """Return `live` as a source of encodings, if it has this model's and is intact."""
        if live is None or INPUT_KEY_FIELD not in live.mappings["properties"]:
            return None
        if live.meta["model"] != self._model.manifest.fingerprint or not self._is_intact(live):
            return None
        (secret,) = fetch_secrets(self._client, live.name)
        return EncodingSource(
            self._client, live.name, secret, fetch_page_size(self._client, live.name)
        )

    def _has_same_digest(self, live: Generation) -> bool:
        return any(
            live.meta["digest"] == compute_private_key(secret, self._digest)
            for secret in fetch_secrets(self._client, live.name)
        )

    def _is_intact(self, live: Generation) -> bool:
        """Return whether `live` is open, unedited since its build, and complete on every copy."""
        return (
            not live.is_closed
            and replicas.count_writes(self._client, live.name) == live.meta["writes"]
            and not replicas.find_incomplete_copies(self._client, live.name)
        )
