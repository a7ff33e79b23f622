"""Under gevent, encode the queries of concurrent requests as one batch."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.encoder import MIN_PARALLEL_TEXTS, Encoder, Vectors
from ..threads import is_gevent_active

# A larger batch would use the thread pool, and wait there behind `/rerank` and the vector index.
MAX_BATCH_SIZE = MIN_PARALLEL_TEXTS - 1


class BatchingEncoder:
    """An Encoder that combines the queries of all requests that are ready to run.

    It adds no delay: a batch is whatever arrived in one iteration of the event loop. The rest of
    its batch changes a text's embedding only by rounding, in about one text of 2,000.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.manifest = encoder.manifest
        self.count_subwords = encoder.count_subwords
        self._pending: list[tuple[Sequence[str], Any]] = []  # texts, and their AsyncResult

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return a row for each of `texts`. Only a `query` on the event loop is batched."""
        gevent = sys.modules["gevent"] if query and texts and is_gevent_active() else None
        if gevent is None or not gevent.get_hub().main_hub:
            return self._encoder.encode(texts, query=query)
        if not self._pending:
            gevent.spawn_raw(self._encode_pending)  # runs once the other ready requests have run
        result = gevent.event.AsyncResult()
        self._pending.append((texts, result))
        return result.get()

    def _encode_pending(self) -> None:
        batch, self._pending = self._pending, []
        all_texts = [text for texts, _ in batch for text in texts]
        offsets = range(0, len(all_texts), MAX_BATCH_SIZE)
        parts = [all_texts[offset : offset + MAX_BATCH_SIZE] for offset in offsets]
        try:
            vectors = np.concatenate([self._encoder.encode(part, query=True) for part in parts])
        except Exception as error:
            for _, result in batch:
                result.set_exception(error)
            return
        start = 0
        for texts, result in batch:
            result.set(vectors[start : start + len(texts)])
            start += len(texts)
