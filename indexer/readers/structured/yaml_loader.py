"""Load YAML as lists, dicts and strings, within size limits."""

from typing import Any

import yaml

from esrerank.errors import InputError

# This loader keeps every scalar as a string. The others would convert the answer "No" to False.
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
MAX_DEPTH = 100
MAX_VALUES_PER_CHARACTER = 20  # nested aliases can expand a short file to billions of values


def load_yaml(name: str, text: str) -> Any:
    """Return the document in `text`, or a list if it has several. Errors start with `name`."""
    try:
        _check_size(name, text)
        documents = [document for document in yaml.load_all(text, LOADER) if document]
    except yaml.MarkedYAMLError as error:
        location = f"{name}, line {error.problem_mark.line + 1}" if error.problem_mark else name
        raise InputError(f"{location}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from error
    return documents[0] if len(documents) == 1 else documents


def _check_size(name: str, text: str) -> None:
    value_count = 0
    size_by_anchor: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    max_value_count = MAX_VALUES_PER_CHARACTER * (len(text) + 1)
    for event in yaml.parse(text, LOADER):
        is_alias = isinstance(event, yaml.AliasEvent)
        value_count += size_by_anchor.get(event.anchor, 1) if is_alias else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            size_by_anchor[anchor] = value_count - start_count
        if len(open_collections) > MAX_DEPTH or value_count > max_value_count:
            line_number = event.start_mark.line + 1
            raise InputError(f"{name}, line {line_number}: values or aliases are nested too deeply")
