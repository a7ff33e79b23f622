"""Failures of a request to the engine, each with a one-line message."""

from typing import Any

import msgspec

from ..dsl.response import Response
from ..errors import EngineError

MAX_REASON_CHARACTERS = 300


class UpstreamConnectionError(EngineError):
    """No usable response arrived."""


class UpstreamTimeoutError(UpstreamConnectionError):
    """The engine at `url` accepted the request, and did not respond within `timeout` seconds."""

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(f"cannot reach {url}: timed out after {timeout:g} s")


class UpstreamStatusError(EngineError):
    """The status of `response` is not 200."""

    def __init__(self, response: Response) -> None:
        try:
            document = msgspec.json.decode(response.body)
        except msgspec.DecodeError:
            document = "a body that is not JSON"
        super().__init__(str(make_engine_error(response.status, document)))
        self.response = response


def make_engine_error(status: int, document: Any) -> EngineError:
    """Return the error for a response with the HTTP `status` and the parsed body `document`."""
    if status == 401:
        return EngineError(
            "the engine requires valid credentials (401): set ESRERANK_API_KEY, "
            "or ESRERANK_USER and ESRERANK_PASSWORD"
        )
    return EngineError(f"the engine answered {status}: {get_error_reason(document)}")


def get_error_reason(document: Any) -> str:
    """Return the root cause in `document`, the parsed body of an error response, as one line."""
    error = document.get("error", document) if isinstance(document, dict) else document
    if isinstance(error, dict):
        error = (error.get("root_cause") or [error])[0]
        reasons = (error.get("reason"), error.get("caused_by", {}).get("reason"))
        error = ": ".join(dict.fromkeys(filter(None, reasons))) or error
    return " ".join(str(error).split())[:MAX_REASON_CHARACTERS]
