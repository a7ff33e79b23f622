"""Why dense retrieval is off or behind."""

from enum import StrEnum
from typing import Literal, NamedTuple

from ..engine.errors import UpstreamStatusError
from ..errors import EngineError


class Reason(StrEnum):
    """The values appear in `X-Esrerank-Candidates`, in health and in `status`."""

    LOADING = "loading"
    LOADING_PASSAGES = "loading-passages"
    CATCHING_UP = "catching-up"
    NO_INDEX = "no-index"
    NO_TITLE_FIELD = "no-title-field"
    TOO_LARGE = "too-large"
    UNAUTHORIZED = "unauthorized"
    ENGINE_ERROR = "engine-error"
    STORAGE_ERROR = "storage-error"
    INTERNAL_ERROR = "internal-error"


class Problem(NamedTuple):
    reason: Reason
    message: str

    @classmethod
    def from_error(cls, error: Exception) -> "Problem":
        """Return the problem that `error`, raised during a synchronization, stands for."""
        if isinstance(error, SyncError):
            return error.problem
        if isinstance(error, UpstreamStatusError) and error.response.status in (401, 403):
            advice = "the proxy must be able to search the index and read its settings and mapping"
            return cls(Reason.UNAUTHORIZED, f"{error}; {advice}")
        if isinstance(error, EngineError):
            return cls(Reason.ENGINE_ERROR, str(error))
        if isinstance(error, OSError):
            return cls(Reason.STORAGE_ERROR, f"cannot write the vector index: {error}")
        return cls(Reason.INTERNAL_ERROR, type(error).__name__)  # its message may quote a document


class SyncError(Exception):
    """The index cannot be followed as it is."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(reason, message)


class VectorIndexStatus(NamedTuple):
    """The state of one name's vector index. `problem` is None only if it is current."""

    state: Literal["current", "behind", "off"]
    problem: Problem | None
    lag_seconds: float
    document_count: int
