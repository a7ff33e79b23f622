"""The file suffixes of each format, including the formats that are refused."""

from pathlib import Path

TABLE_SUFFIXES = {".csv", ".tsv"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
YAML_SUFFIXES = {".yml", ".yaml"}
HTML_SUFFIXES = {".html", ".htm", ".xhtml"}
MARKDOWN_SUFFIXES = {".md", ".markdown", ".mdx"}
PAGE_SUFFIXES = HTML_SUFFIXES | MARKDOWN_SUFFIXES

# In a directory that has pages, these are read only if `include_formats` has their key.
OPTIONAL_FORMATS = {
    "adoc": {".adoc", ".asciidoc"},
    "docx": {".docx", ".docm"},
    "eml": {".eml"},
    "mediawiki": {".mediawiki", ".wiki", ".wikitext"},
    "pdf": {".pdf"},
    "rst": {".rst", ".rest"},
}

_SAVE_AS_DOCX = "save it as .docx, for example with `soffice --convert-to docx FILE`"
_CONVERT_WITH_PANDOC = "convert it with `pandoc FILE -t gfm -o page.md`"
_EXPORT_AS_MBOX = "export the messages as .eml files or as an mbox"
_UNPACK = "unpack it, and name the directory or the files"
_EXPORT_AS_CSV = "export the table as CSV"
# The name of each unsupported format, how to convert it, and its suffixes.
_UNSUPPORTED_FORMATS = [
    ("Word 97-2003", _SAVE_AS_DOCX, ".doc"),
    ("OpenDocument text", _SAVE_AS_DOCX, ".odt .fodt"),
    ("RTF", _SAVE_AS_DOCX, ".rtf"),
    ("Apple iWork", "export it as Word, Excel or PDF", ".pages .numbers .key"),
    ("a presentation", "export it as PDF", ".ppt .pptx .odp"),
    ("OneNote", "export it as Word or PDF", ".one"),
    ("MHTML", "open it in a browser, and save it as HTML", ".mht .mhtml"),
    ("EPUB", _CONVERT_WITH_PANDOC, ".epub"),
    ("LaTeX", _CONVERT_WITH_PANDOC, ".tex"),
    ("Org", _CONVERT_WITH_PANDOC, ".org"),
    ("Textile", _CONVERT_WITH_PANDOC, ".textile"),
    ("a Jupyter notebook", _CONVERT_WITH_PANDOC, ".ipynb"),
    ("POD", "convert it with `pod2html FILE > page.html`", ".pod"),
    ("Texinfo", "convert it with `makeinfo --html --no-split FILE`", ".texi .texinfo"),
    ("an Outlook mail file", _EXPORT_AS_MBOX, ".msg .pst .ost .olm"),
    ("an Apple Mail message", _EXPORT_AS_MBOX, ".emlx"),
    ("an archive", _UNPACK, ".zip .7z .tar .tgz .rar .bz2 .xz .zst"),
    ("Parquet", _EXPORT_AS_CSV, ".parquet"),
    ("a database", _EXPORT_AS_CSV, ".sqlite .sqlite3 .db .mdb .accdb .sql"),
    ("TOML", "convert it to JSON or YAML", ".toml"),
    ("an image", "extract its text with an OCR program", ".png .jpg .jpeg .gif .tif .tiff .webp"),
]
UNSUPPORTED_MESSAGES = {
    suffix: f"this is {name}, which is not a supported format: {remedy}"
    for name, remedy, suffixes in _UNSUPPORTED_FORMATS
    for suffix in suffixes.split()
}


def get_suffix(file: Path) -> str:
    """Return the suffix of `file` in lower case, ignoring a final ".gz"."""
    return Path(file.name.lower().removesuffix(".gz")).suffix
