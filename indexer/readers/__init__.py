"""Read questions and answers from files. Other packages import only the names below.

`registry` selects a reader for each file. The readers are grouped by the shape of their input:
`tabular` (grids of cells), `structured` (records and messages) and `documents` (prose).
"""

from esrerank.model.markup import BLOCK_TAGS, INLINE_TAGS, strip_html

from .columns import normalize_column_name
from .directories import list_input_files
from .ids import compute_paraphrase_key, compute_text_digest
from .registry import read_paraphrases, read_rows
from .row import Columns, Row
from .source import Split, open_source
from .structured.records import Records, as_rows
from .suffixes import OPTIONAL_FORMATS, TABLE_SUFFIXES, WORKBOOK_SUFFIXES, get_suffix

__all__ = [
    "BLOCK_TAGS",
    "INLINE_TAGS",
    "OPTIONAL_FORMATS",
    "TABLE_SUFFIXES",
    "WORKBOOK_SUFFIXES",
    "Columns",
    "Records",
    "Row",
    "Split",
    "as_rows",
    "compute_paraphrase_key",
    "compute_text_digest",
    "get_suffix",
    "list_input_files",
    "normalize_column_name",
    "open_source",
    "read_paraphrases",
    "read_rows",
    "strip_html",
]
