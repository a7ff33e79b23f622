"""QnA Maker exports, which are tables with conventions of their own."""

from collections.abc import Iterator, Sequence

from ..columns import PRIVATE_NAME, normalize_column_name
from ..ids import compute_text_digest
from ..row import Row

DIALOGUE_COLUMNS = {"iscontextonly", "prompts"}  # they control a bot, and are not content


def is_export(names: Sequence[str]) -> bool:
    """Return whether the column `names` are those of a QnA Maker export."""
    normalized = set(map(normalize_column_name, names))
    return bool({"qnaid", PRIVATE_NAME} & normalized) or {"source", "metadata"} <= normalized


def convert_rows(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield `rows` with unescaped answers, expanded metadata, and one id for each answer."""
    id_by_answer: dict[str, str] = {}
    question_digests: set[str] = set()
    for row in rows:
        row.answer = row.answer.replace("\\r\\n", "\n").replace("\\n", "\n").strip()
        row.extra = _expand_metadata(row.extra)
        if row.answer and not row.id:
            if row.answer not in id_by_answer:
                # An id derived from the first question survives an edit of the answer. One
                # question may have several answers, though, for different metadata.
                digest = compute_text_digest(row.question)
                is_repeated = digest in question_digests
                question_digests.add(digest)
                id_by_answer[row.answer] = (
                    compute_text_digest(digest + row.answer) if is_repeated else digest
                )
            row.id = id_by_answer[row.answer]
        yield row


def _expand_metadata(extra: dict[str, str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for column, value in extra.items():
        if normalize_column_name(column) == "metadata":
            fields = (_parse_metadata(value) or {column: value}) | fields
        elif normalize_column_name(column) not in DIALOGUE_COLUMNS:
            fields[column] = value
    return fields


def _parse_metadata(metadata: str) -> dict[str, str] | None:
    """Parse "name:value|name:value", or return None for any other syntax."""
    pairs = [pair.partition(":") for pair in metadata.split("|") if pair.strip()]
    if metadata.startswith(("{", "[")) or not all(colon for _, colon, _ in pairs):
        return None
    return {name.strip(): value.strip() for name, _, value in pairs if value.strip()}
