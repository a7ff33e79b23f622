"""Send the engine requests that the searches of one batch yield, and pass back the results."""

from collections.abc import Callable, Mapping, Sequence

from ..dsl.batch import Batch
from ..dsl.filter_path import ResponseFilter
from ..dsl.outcome import Outcome
from ..dsl.request import Request
from ..dsl.response import Response, get_result_status
from ..dsl.values import Json, decode_shallow, encode_json, remove_paths
from ..engine.errors import UpstreamStatusError
from .executor import SearchOutput, Steps

# What a rewritten request can cause, such as by exceeding the index's `max_result_window`. A retry
# would not fix a 401, and would make a 429 worse.
RETRYABLE_STATUSES = (400, 500)


def dispatch_searches(
    batch: Batch,
    searches: Sequence[Steps[SearchOutput]],
    response_filter: ResponseFilter,
    send: Callable[[Request], Response],
) -> tuple[Response, list[SearchOutput]]:
    """Run `searches`, one for each of `batch`, and return the caller's response and their outputs.

    Each round is one call of `send`, with the next body of every unfinished search. The number of
    rounds is bounded because each search's is. Raise UpstreamStatusError if the engine rejects a
    round for a reason that a retry would not fix.
    """
    pending = {position: next(steps) for position, steps in enumerate(searches)}
    outputs: dict[int, SearchOutput] = {}
    first_response = None
    while pending:
        request = batch.build_request(pending).with_params(response_filter.params)
        request.reserve(len(request.body))
        response = send(request)
        results = _parse_results(response, batch, pending)
        if results and not first_response:
            first_response = response
        for position, body in list(pending.items()):
            result = results.get(position)
            if body is None and result is None:
                continue  # another search made the round fail, so this one is sent again
            step = _advance_search(searches[position], body, result)
            if isinstance(step, SearchOutput):
                outputs[position] = step
                del pending[position]
            else:
                pending[position] = step

    assert first_response, "a search finishes only with a result"
    ordered = [outputs[position] for position in range(len(searches))]
    document = ordered[0].result
    if batch.is_multi:
        results_in_order = [output.result for output in ordered]
        document = decode_shallow(first_response.body) | {"responses": results_in_order}
    document = remove_paths(document, response_filter.hidden_paths)
    return first_response._replace(body=encode_json(document, like=first_response.body)), ordered


def _parse_results(
    response: Response, batch: Batch, bodies: Mapping[int, Json | None]
) -> dict[int, Json]:
    """Return the results by position, or none if one of the rewritten `bodies` may have failed."""
    if response.status in RETRYABLE_STATUSES and any(bodies.values()):
        return {}
    if response.status != 200:
        raise UpstreamStatusError(response)
    document = decode_shallow(response.body)
    results = decode_shallow(document["responses"]) if batch.is_multi else [document]
    return dict(zip(bodies, map(decode_shallow, results), strict=True))


def _advance_search(
    steps: Steps[SearchOutput], body: Json | None, result: Json | None
) -> SearchOutput | Json | None:
    """Give `steps` the `result` of its `body`, and return its next body or its output."""
    if body and result and get_result_status(result) not in (200, *RETRYABLE_STATUSES):
        return SearchOutput(result, Outcome.ENGINE_ERROR)
    try:
        return steps.send(result)
    except StopIteration as stop:
        return stop.value
