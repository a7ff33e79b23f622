"""`POST /_esrerank/click`: a UI reports which hit a user opened. It is logged for `learn`."""

from typing import Annotated

import msgspec
from msgspec import Meta

from ..dsl.clauses import MAX_QUERY_CHARACTERS
from ..dsl.request import Request, make_argument_error
from ..dsl.response import Response
from ..errors import RequestRejectedError
from ..settings import Settings
from . import telemetry
from .answer import resolve_index_parameter


class Click(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(min_length=1, max_length=MAX_QUERY_CHARACTERS)]
    id: Annotated[str, Meta(min_length=1, max_length=512)] | int
    index: Annotated[str, Meta(max_length=255)] | None = None
    session: Annotated[str, Meta(max_length=128)] | None = None


def handle_click(request: Request, settings: Settings) -> Response:
    """Log the click in `request`, if `settings.log_queries` allows it.

    The body is parsed as JSON whatever its Content-Type, as `sendBeacon` labels a string as text.
    """
    if not settings.log_queries:
        raise RequestRejectedError(
            403, "security_exception", "clicks are taken only with --log-queries"
        )
    try:
        event = msgspec.json.decode(request.body, type=Click)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise make_argument_error(f"cannot read the click: {error}") from error
    index = resolve_index_parameter(event.index, settings)
    query = " ".join(event.query.split())
    telemetry.record_click(
        index=index, query=query, id=str(event.id), session=event.session or None
    )
    return Response(204, [], b"")
