"""Recognize drafts and private articles by the fields that publishing systems write."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .columns import normalize_column_name

TRUE_VALUES = frozenset("true yes y on 1 x wahr vrai verdadero ja oui".split())
FALSE_VALUES = frozenset("false no n off 0 falsch faux falso nein non".split())
UNPUBLISHED_STATUSES = frozenset(
    "draft drafts autodraft entwurf brouillon borrador unpublished notpublished private hidden "
    "archived retired trash trashed deleted internal confidential".split()
)
RESTRICTED_VISIBILITIES = frozenset(
    "internalonly restricted unlisted staff staffonly agents agentsonly".split()
)
# These also describe tickets and features, so they count only in a field about publication.
PENDING_STATUSES = frozenset("pending future scheduled review inreview pendingreview".split())
# For each pattern of normalized field names, the normalized values that mark a draft.
DRAFT_VALUES = {
    "(?:is)?(?:draft|unpublished|unlisted|hidden|archived|deleted)": TRUE_VALUES,
    "(?:is)?(?:private|internal|confidential)(?:only)?": TRUE_VALUES,
    "(?:is)?(?:public|visible)": FALSE_VALUES,
    "visibility": UNPUBLISHED_STATUSES | RESTRICTED_VISIBILITIES,
    "(?:is|page)?publish(?:ed)?": FALSE_VALUES | UNPUBLISHED_STATUSES,
    "(?:article|page|faq|content|doc)?(?:status|state)": UNPUBLISHED_STATUSES,
    "(?:publish(?:ed|ing)?|publication|post|workflow|moderation)(?:status|state)": (
        UNPUBLISHED_STATUSES | PENDING_STATUSES
    ),
}


@lru_cache(1024)
def get_draft_values(field_name: str) -> frozenset[str]:
    """Return the normalized values of `field_name` that mark a draft; most fields have none."""
    name = normalize_column_name(field_name)
    matches = (values for pattern, values in DRAFT_VALUES.items() if re.fullmatch(pattern, name))
    return next(matches, frozenset())


def is_draft(fields: Mapping[str, Any]) -> bool:
    """Return whether `fields`, a record or a page's metadata, mark it as not published."""
    for name, value in fields.items():
        draft_values = get_draft_values(name)
        if draft_values and normalize_column_name(str(value)) in draft_values:
            return True
    return _is_vendor_draft(fields)


def _is_vendor_draft(fields: Mapping[str, Any]) -> bool:
    """Check the markers that mean "draft" only in one system's export."""
    status = str(fields.get("status"))
    is_wordpress_draft = "guid" in fields and status in PENDING_STATUSES
    is_ghost_draft = "published_at" in fields and status == "scheduled"
    is_freshdesk_draft = "folder_id" in fields and "thumbs_up" in fields and status == "1"
    is_strapi_draft = "publishedAt" in fields and fields["publishedAt"] is None
    is_sanity_draft = str(fields.get("_id")).startswith("drafts.")
    return (
        is_wordpress_draft
        or is_ghost_draft
        or is_freshdesk_draft
        or is_strapi_draft
        or is_sanity_draft
    )
