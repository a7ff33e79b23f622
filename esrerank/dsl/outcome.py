"""What the proxy did with a search, as its response headers and metrics report it."""

from enum import StrEnum

OUTCOME_HEADER = "X-Esrerank"
CANDIDATES_HEADER = "X-Esrerank-Candidates"


class Outcome(StrEnum):
    """Whether a search was re-ranked or, if it was not, why. docs/proxy.md explains each value."""

    RERANKED = "reranked"

    OFF = "off"
    OTHER_INDEX = "other-index"
    UNREADABLE = "unreadable"
    UNSUPPORTED = "unsupported"
    SORT = "sort"
    CURSOR = "cursor"
    VECTOR = "vector-search"
    OWN_RANKING = "own-ranking"
    SIZE_ZERO = "size-0"
    PAST_WINDOW = "past-window"
    FILTER_PATH = "filter-path"

    NO_TEXT = "no-text"
    SEVERAL_TEXTS = "several-texts"
    AUTOCOMPLETE = "autocomplete"
    QUERY_SYNTAX = "query-syntax"
    LONG_TEXT = "long-text"
    UNKNOWN_WORDS = "unknown-words"

    NO_DOCUMENT_TEXT = "no-document-text"
    ENGINE_ERROR = "engine-error"
    ERROR = "error"


class DenseSkipReason(StrEnum):
    """Why a search that has a text got no dense retrieval. The vector index has further reasons."""

    DISABLED = "disabled"  # by `--candidates bm25`
    EXACT_QUERY = "exact-query"  # it states what must match, such as a phrase or a `min_score`
    OTHER_FIELDS = "other-fields"  # it does not search an analyzed title field
    AMBIGUOUS_QUERY = "ambiguous-query"  # a clause could be the user's text or a constraint
    UNKNOWN_FIELD_TYPES = "unknown-field-types"  # the caller's `_field_caps` request failed
    HIDDEN_TITLE = "hidden-title"  # field-level security denies the caller a title field


class Skip(Exception):
    """Raised when a search must go to the engine unchanged. `outcome` is the reason."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome
