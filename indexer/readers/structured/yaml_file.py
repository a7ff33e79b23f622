"""YAML files, whose records are found in the same way as those of JSON."""

from collections.abc import Iterator

from esrerank.model.markup import strip_html

from ..row import Columns, Row
from ..source import Source
from . import rasa
from .nested import read_nested
from .yaml_loader import load_yaml


def read(source: Source, columns: Columns) -> Iterator[Row]:
    """Yield the rows of the records in `source`, with the key names in `columns`."""
    data = load_yaml(source.name, source.read_text())
    if rasa_file := rasa.parse_yaml(source, data):
        data = rasa.build_records(source, rasa_file)
    for row in read_nested(source, data or [], columns):
        # Such files are input to a site's templates, so a question may be folded and contain tags.
        row.question = " ".join(strip_html(row.question).split()) or row.question
        yield row
