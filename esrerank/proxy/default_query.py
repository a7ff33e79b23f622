"""The query that `answer`, `esrerank search` and `esrerank evaluate` send. The page has a copy."""

from collections.abc import Sequence

from ..dsl.values import Json
from ..engine.errors import UpstreamStatusError
from ..engine.searcher import Searcher
from ..settings import Settings
from ..vector_index.fields import IndexFields, get_configured_fields, merge_fields, resolve_fields

TITLE_BOOST = 2


def build_default_query(text: str, title_fields: Sequence[str], body_fields: Sequence[str]) -> Json:
    """Return a `multi_match` for `text` on the boosted `title_fields`, and on `body_fields`."""
    fields = [*(f"{name}^{TITLE_BOOST}" for name in title_fields), *body_fields]
    return {"multi_match": {"query": text, "fields": fields, "lenient": True}}


def fetch_index_fields(searcher: Searcher, settings: Settings) -> IndexFields:
    """Return the title and body fields of `searcher`'s index, without loading its vector index.

    If the mapping may not be read, or has no title field, they are those that `settings` names.
    """
    try:
        indices = searcher.get(f"{searcher.path}/_mapping")
    except UpstreamStatusError as error:
        if error.response.status != 403:
            raise
        indices = {}
    fields = merge_fields([resolve_fields(body["mappings"], settings) for body in indices.values()])
    return fields if fields.title else get_configured_fields(settings)
