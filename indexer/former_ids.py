"""Find which entry an id meant, for rows of `--duplicates` that have no entry key.

A page's question gets another id when the page starts to repeat it, and version 0.2 numbered such
repeats by position. The index that is about to be replaced still shows what each id meant. Its
entry key is stored in the new index's metadata, because the user's file keeps the former id.
"""

from collections.abc import Collection

from elasticsearch import Elasticsearch

from esrerank.dsl.values import Json
from esrerank.engine.searcher import Hit, Searcher

from .entry_keys import EntryResolver, FormerKeys
from .generations import Generations
from .readers.ids import compute_text_digest

METADATA_FIELD = "former_entry_keys"
IDENTITY_FIELDS = ["question", "answer", "section"]
FIRST_FORMAT_WITH_ENTRY_KEYS = 3


def fetch_former_keys(
    client: Elasticsearch, searcher: Searcher, entry_ids: Collection[str]
) -> FormerKeys:
    """Return the former keys in the live index of `searcher`, with the keys of `entry_ids`."""
    live = Generations(client, searcher.index).fetch_state().live
    if live is None:
        return {}
    stored_keys = live.meta.get(METADATA_FIELD, {})
    new_ids = {id_ for id_ in entry_ids if compute_text_digest(id_) not in stored_keys}
    if not new_ids or live.is_closed:
        return dict(stored_keys)
    pages = searcher.scroll({"_source": False, "fields": IDENTITY_FIELDS})
    resolver = EntryResolver(get_identity(hit) for hits in pages for hit in hits)
    return collect_former_keys(live.meta, resolver, new_ids)


def collect_former_keys(
    metadata: Json, resolver: EntryResolver, entry_ids: Collection[str]
) -> FormerKeys:
    """Return the former keys in an index's `metadata`, and `resolver`'s keys for `entry_ids`.

    A positional id counts only in an index of version 0.2, which applied its rows to that entry.
    """
    applied_positional_ids = metadata["format"] < FIRST_FORMAT_WITH_ENTRY_KEYS
    keys = {
        compute_text_digest(entry_id): resolver.compute_entry_key(entry_id)
        for entry_id in entry_ids
        if entry_id in resolver
        and (applied_positional_ids or entry_id not in resolver.positional_ids)
    }
    return keys | dict(metadata.get(METADATA_FIELD, {}))


def get_identity(hit: Hit) -> tuple[str, str, str, str]:
    """Return the id and the `IDENTITY_FIELDS` of `hit`, from which its entry key is computed."""
    question, answer, section = (hit.get_text([field]) for field in IDENTITY_FIELDS)
    return hit.id, question, answer, section
