"""Send documents to the engine. Each has an explicit id, so a retry is idempotent."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from elasticsearch import ApiError, ConnectionError, Elasticsearch, helpers

from esrerank.engine.errors import get_error_reason
from esrerank.errors import EngineError, InputError

from .documents import BulkDocument

MAX_CHUNK_BYTES = 5 * 2**20
RETRY_OPTIONS = {"max_retries": 9, "initial_backoff": 0.5, "max_backoff": 30}  # 2 minutes in all


class BulkLoader:
    """Loads documents through a write alias, in chunks as large as the engine accepts."""

    def __init__(self, client: Elasticsearch, alias: str) -> None:
        self._client = client
        self._alias = alias
        self._chunk_bytes = MAX_CHUNK_BYTES

    def load_batches(
        self, batches: Iterable[list[BulkDocument]], on_progress: Callable[[int], object]
    ) -> None:
        """Send each of `batches` while the next is encoded. `on_progress` gets each one's size."""
        with ThreadPoolExecutor(1) as executor:
            pending: Future[int] | None = None
            for batch in batches:
                if pending:
                    on_progress(pending.result())
                pending = executor.submit(self._send_batch, batch)
            if pending:
                on_progress(pending.result())

    def _send_batch(self, batch: list[BulkDocument]) -> int:
        """Send `batch` and return its size. Halve the chunk size each time the engine gives 413."""
        sizes = [len(document.source) for document in batch]
        while True:
            try:
                self._send_chunks(batch)
                return len(batch)
            except (ApiError, ConnectionError) as error:
                # A server may also close the connection if the body is too large.
                if isinstance(error, ApiError) and error.status_code != 413:
                    raise
                if self._chunk_bytes > max(sizes):
                    self._chunk_bytes = min(self._chunk_bytes, sum(sizes)) // 2
                elif isinstance(error, ApiError):
                    location = batch[sizes.index(max(sizes))].source_location
                    raise InputError(
                        f"{location}: at {max(sizes):,} bytes, it is too large for the engine"
                    ) from error
                else:
                    raise

    def _send_chunks(self, batch: list[BulkDocument]) -> None:
        failures = helpers.streaming_bulk(
            self._client,
            batch,  # type: ignore[arg-type]
            chunk_size=len(batch),
            max_chunk_bytes=self._chunk_bytes,
            expand_action_callback=_build_index_action,  # type: ignore[arg-type]
            raise_on_error=False,
            yield_ok=False,
            index=self._alias,
            require_alias=True,  # if the index was deleted, fail instead of creating it
            filter_path="items.*._id,items.*.status,items.*.error",
            **RETRY_OPTIONS,  # type: ignore[arg-type]
        )
        for _, failure in failures:
            item = failure["index"]
            if item["status"] == 404:
                raise EngineError("the new index was removed while it was being loaded")
            location = next(each.source_location for each in batch if each.id == item["_id"])
            error_type = InputError if item["status"] == 400 else EngineError
            raise error_type(
                f"{location}: the engine answered {item['status']}: {get_error_reason(item)}"
            )


def _build_index_action(document: BulkDocument) -> tuple[dict[str, dict[str, str]], bytes]:
    return {"index": {"_id": document.id}}, document.source
