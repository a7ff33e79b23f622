"""Refuse to replace the live index where that could lose or leak content.

Each error names the option that overrides it.
"""

from itertools import islice

from elasticsearch import Elasticsearch

from esrerank.dsl.values import Json
from esrerank.errors import RefusedError

from .client import fetch_page_size
from .corpus import Corpus, Counts
from .generations import Generation
from .readers.ids import compute_paraphrase_key

MIN_SIZE_RATIO = 0.5  # of a new count to the live index's
FORMAT_1_BUNDLED_FINGERPRINT = "cf58cb662b76aa12"

RESET_FLAGS = {
    "duplicates": "--no-duplicates",
    "model": "--model bundled",
    "language": "--language english",
    "mapping": "--no-mapping",
}


def check_omitted_options(live: Generation, omitted_options: set[str], counts: Counts) -> None:
    """Raise `RefusedError` if `live` was built with one of `omitted_options`.

    An option is omitted if this run neither sets nor resets it. `counts` are this run's.
    """
    is_format_1 = live.meta["format"] == 1
    used = _infer_format_1_options(live.meta, counts) if is_format_1 else live.meta["options"]
    if missing := [name for name in RESET_FLAGS if name in omitted_options and used.get(name)]:
        flags = " and ".join(
            f"--{name} {used[name]}" if name == "language" else f"--{name}" for name in missing
        )
        reset_flags = " ".join(RESET_FLAGS[name] for name in missing)
        raise RefusedError(
            f"{live.meta['alias']} was built with {flags}, which this run lacks: "
            f"give the same again, or use {reset_flags} if that is intended"
        )


def check_shrinkage(live: Generation, counts: Counts, count_names: list[str]) -> None:
    """Raise `RefusedError` if any of `count_names` in `counts` is under half of `live`'s."""
    for name in count_names:
        new_count, live_count = getattr(counts, name), live.meta["counts"].get(name, 0)
        if new_count < MIN_SIZE_RATIO * live_count:
            raise RefusedError(
                f"the {name.replace('_', ' ')} would shrink from {live_count:,} to {new_count:,}: "
                "use --force if that is intended"
            )


def check_canonical_questions(client: Elasticsearch, live: Generation, corpus: Corpus) -> None:
    """Raise `RefusedError` if an entry of `live` has lost its answered row in `corpus`.

    The remaining row would become the entry's question, and it may be a customer's text.
    """
    if not live.meta["counts"]["answers"] or corpus.counts.answers == corpus.counts.entries:
        return
    unanswered = (entry for entry in corpus if not entry.answer)
    page_size = fetch_page_size(client, live.name)
    while entries := {entry.id: entry for entry in islice(unanswered, page_size)}:
        response = client.search(
            index=live.name,
            ignore_unavailable=True,
            query={"ids": {"values": list(entries)}},
            size=len(entries),
            source_includes=["question", "answer"],
        )
        for hit in response["hits"]["hits"]:
            entry, live_source = entries[hit["_id"]], hit.get("_source", {})
            live_key = compute_paraphrase_key(str(live_source.get("question", entry.question)))
            if live_source.get("answer") and live_key != compute_paraphrase_key(entry.question):
                raise RefusedError(
                    f"{entry.source_location}: the id {entry.id!r} has lost the row with its "
                    "answer, so this paraphrase would be shown as its question: restore that row "
                    "or delete this one, or use --force if that is intended"
                )


def _infer_format_1_options(meta: Json, counts: Counts) -> Json:
    """Infer the options of a format 1 index, which did not record them."""
    return {
        "duplicates": meta["counts"]["duplicates"] > counts.duplicates,
        "model": meta["model"] != FORMAT_1_BUNDLED_FINGERPRINT,
        "mapping": meta["own_mapping"],
    }
