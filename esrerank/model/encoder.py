"""Load a model directory, and encode texts as int8 embeddings."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..errors import InputError
from ..threads import get_cpu_count, run_in_parallel
from .manifest import (
    FORMAT,
    GRAPH,
    MANIFEST,
    TOKENIZER,
    Manifest,
    Versioned,
    compute_fingerprint,
    resolve_model_directory,
)

Vectors = NDArray[np.int8]

BATCH_SIZE = 16  # a larger one is no faster, and a thread keeps up to 1 MB for each text
MIN_PARALLEL_TEXTS = 16  # fewer are encoded faster than threads start
WORD_CACHE_SIZE = 50_000
MAX_CACHED_WORD_LENGTH = 24
MAX_CHARACTERS_PER_TOKEN = 16  # an upper bound, so that text past max_tokens is not tokenized


class Encoder(Protocol):
    """The part of a model that ranking uses."""

    @property
    def manifest(self) -> Manifest: ...

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return a row for each of `texts`, which is all zeros if it has no known token."""

    def count_subwords(self, words: Sequence[str]) -> list[int]:
        """Return the token count of each of `words`: 1 if it is known, and 0 if unreadable."""


class Tokens:
    """Converts a text to token ids, identically in training and in serving."""

    def __init__(self, tokenizer: Tokenizer, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        # Special tokens are dropped, since the unknown token would make any two emoji equal.
        self._special_ids = frozenset(tokenizer.get_added_tokens_decoder())
        # Words repeat across queries, and tokenizing takes a third of the time to encode one.
        self._tokenize_cached = lru_cache(WORD_CACHE_SIZE)(self._tokenize_word)

    def __call__(self, text: str) -> list[int]:
        tokens: list[int] = []
        for word in self.truncate_text(text).split():
            is_cacheable = len(word) <= MAX_CACHED_WORD_LENGTH
            tokens += self._tokenize_cached(word) if is_cacheable else self._tokenize_word(word)
        return tokens[: self._max_tokens]

    def truncate_text(self, text: str) -> str:
        """Return the prefix of `text` that contains its first `max_tokens` tokens."""
        return text[: self._max_tokens * MAX_CHARACTERS_PER_TOKEN]

    def _tokenize_word(self, word: str) -> tuple[int, ...]:
        tokens = self._tokenizer.encode(word, add_special_tokens=False).ids
        return tuple(token for token in tokens if token not in self._special_ids)


class Model:
    """One branch of the Siamese network. It is safe to share between threads."""

    def __init__(self, directory: str | Path | None = None, threads: int | None = None) -> None:
        """Load the model in `directory`. Large inputs are encoded on `threads` threads."""
        self._thread_count = threads
        self.manifest, graph, tokenizer = _read_model_files(resolve_model_directory(directory))
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self.tokens = Tokens(self._tokenizer, self.manifest.max_tokens)
        # A converted graph quantizes dynamically, so the texts of a batch would affect each other.
        self._batch_size = 1 if self.manifest.prefixes else BATCH_SIZE
        options = onnxruntime.SessionOptions()
        # One query is too little work to parallelize, and a thread pool would not survive a fork.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self._outputs = [self._session.get_outputs()[0].name]

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return a row for each of `texts`, which is all zeros if it has no known token.

        `query` selects the query prefix of a converted model, in place of its document prefix.
        """
        tokens = [self.tokens(text) for text in texts]
        if prefixes := self.manifest.prefixes:
            prefix = prefixes.query if query else prefixes.document
            tokens = [
                own_tokens and self._tokenizer.encode(prefix + self.tokens.truncate_text(text)).ids
                for text, own_tokens in zip(texts, tokens, strict=True)
            ]
        if len(tokens) == 1 and tokens[0]:  # a query, which needs no batching
            return self._run_graph(tokens)
        vectors = np.zeros((len(texts), self.manifest.dimensions), np.int8)

        def encode_batch(rows: list[int]) -> None:
            vectors[rows] = self._run_graph([tokens[row] for row in rows])

        batches = batch_by_length(tokens, self._batch_size)
        is_large = len(texts) >= MIN_PARALLEL_TEXTS
        thread_count = (self._thread_count or get_cpu_count()) if is_large else 1
        run_in_parallel(encode_batch, batches, thread_count)
        return vectors

    def count_subwords(self, words: Sequence[str]) -> list[int]:
        """Return the token count of each of `words`: 1 if it is known, and 0 if unreadable."""
        return [len(self.tokens(word)) for word in words]

    def _run_graph(self, batch: list[list[int]]) -> Vectors:
        return self._session.run(self._outputs, {self._input: np.array(batch, np.int32)})[0]


def batch_by_length(tokens: Sequence[Sequence[int]], size: int) -> list[list[int]]:
    """Return batches of at most `size` row indices of `tokens`, each of one nonzero length.

    Padding would change the output. The longest come first, so that all threads end together.
    """
    by_length = defaultdict(list)
    for row, text in enumerate(tokens):
        if text:
            by_length[len(text)].append(row)
    groups = (by_length[length] for length in sorted(by_length, reverse=True))
    return [rows[i : i + size] for rows in groups for i in range(0, len(rows), size)]


def _read_model_files(directory: Path) -> tuple[Manifest, bytes, bytes]:
    try:
        manifest_json = (directory / MANIFEST).read_bytes()
        version = msgspec.json.decode(manifest_json, type=Versioned).format
        if not 1 <= version <= FORMAT:
            raise InputError(
                f"the model in {directory} has format {version}, and this esrerank reads format "
                f"{FORMAT} and earlier: upgrade esrerank"
            )
        manifest = msgspec.json.decode(manifest_json, type=Manifest)
        graph, tokenizer = (directory / GRAPH).read_bytes(), (directory / TOKENIZER).read_bytes()
    except OSError as error:
        raise InputError(
            f"{directory} is not a complete model directory: {error.filename}: {error.strerror}"
        ) from error
    except msgspec.DecodeError as error:
        raise InputError(f"the model in {directory} is damaged: {MANIFEST}: {error}") from error
    if (
        compute_fingerprint(graph, tokenizer, manifest.max_tokens, manifest.prefixes)
        != manifest.fingerprint
    ):
        raise InputError(
            f"the model in {directory} is damaged: {GRAPH} and {TOKENIZER} do not match "
            f"the fingerprint in {MANIFEST}"
        )
    return manifest, graph, tokenizer
