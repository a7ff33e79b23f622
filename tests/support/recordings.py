"""Recreate an index from the recorded requests of the release that built it."""

import json

from .http import encode_ndjson


def replay_index_run(recording_path, engine, name, metadata):
    """Replay `recording_path` on `engine` as index `name`, with `metadata` over the recorded."""
    for line in recording_path.read_text().replace("recorded", name).splitlines():
        method, target, body = json.loads(line)
        if body and (meta := body[0].get("mappings", body[0]).get("_meta")):
            meta["esrerank"] |= metadata
        response = engine(method, target, encode_ndjson(*body) or None)
        assert response.status == 200, response.data
    return name
