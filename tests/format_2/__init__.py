"""A model and an index in format 2, as that format's release wrote them. Never regenerate them.

`model/` is the model of tests/format_1 after that release's `fit` on the sample FAQ, so it has its
own ranker weights, and esrerank/bundled/NOTICE.md applies to it.
`index.jsonl` records the requests of `index faq.csv --duplicates duplicates.csv --model model`.
"""

from pathlib import Path

from ..support.recordings import replay_index_run

DIRECTORY = Path(__file__).parent
MODEL, FAQ, DUPLICATES = DIRECTORY / "model", DIRECTORY / "faq.csv", DIRECTORY / "duplicates.csv"


def make_index(engine, name, **metadata):
    """Create the recorded index as `name`. `metadata` replaces keys of its `_meta.esrerank`."""
    return replay_index_run(DIRECTORY / "index.jsonl", engine, name, metadata)
