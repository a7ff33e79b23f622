"""What users stored in format 1, as the release that had this format wrote it. Never remake these.

`model/` is a small model folder that can be served and tuned. It holds 2,000 of the token vectors
of that release's bundled model, cut to 64 dimensions, so esrerank/bundled/NOTICE.md applies to it.
`index.jsonl` records the requests of `index faq.csv --duplicates duplicates.csv --model model`.
"""

import json
from pathlib import Path

from ..support.http import encode_ndjson

FOLDER = Path(__file__).parent
MODEL, FAQ, DUPLICATES = FOLDER / "model", FOLDER / "faq.csv", FOLDER / "duplicates.csv"


def make_index(engine, name, **meta):
    """Replay the recording under another name. `meta` replaces facts that the index records."""
    recording = (FOLDER / "index.jsonl").read_text().replace("recorded", name)
    requests = [json.loads(line) for line in recording.splitlines()]
    requests[0][2][0]["mappings"]["_meta"]["esrerank"] |= meta
    for method, target, body in requests:
        reply = engine(method, target, encode_ndjson(*body) or None)
        assert reply.status == 200, reply.data
    return name
