"""Rasa's training data, as records with an intent, its examples and its responses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from esrerank.errors import InputError

from ..source import Source, open_source
from .yaml_loader import load_yaml

ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{.*?\}\])")
# Rasa 1 kept its examples and its responses in Markdown.
MARKDOWN_INTENT = re.compile(r"^## ?intent: ?(.+)\n((?:(?!##).*\n?)*)", re.MULTILINE)
MARKDOWN_RESPONSE = re.compile(r"^\* *(\S+) *\n\s*- *(.+(?:\n +[^\s-].*)*)", re.MULTILINE)


class Step(msgspec.Struct):
    intent: Any = None
    action: Any = None


class Story(msgspec.Struct):
    steps: list[Step] = []


class Intent(msgspec.Struct):
    intent: str = ""  # synonyms and lookup tables have none
    examples: str | list[Any] = ""


class RasaFile(msgspec.Struct):
    nlu: list[Intent] = []
    responses: dict[str, list[Any]] = {}
    templates: dict[str, list[Any]] = {}  # Rasa 1's name for responses
    rules: list[Story] = []
    stories: list[Story] = []


def parse_yaml(source: Source, data: Any) -> RasaFile | None:
    """Return `data`, the YAML content of `source`, as Rasa data; None if it is something else."""
    match data:
        case {"nlu": _}:
            return _convert_file(source.name, data)
        case {"responses": dict(responses)} if any(key.startswith("utter_") for key in responses):
            return _convert_file(source.name, data)
    return None


def parse_markdown(text: str) -> RasaFile | None:
    """Return the intents in the Markdown `text`, or None if it has none."""
    intents = [Intent(name.strip(), body) for name, body in MARKDOWN_INTENT.findall(text)]
    return RasaFile(intents) if intents else None


def parse_json(data: Any) -> RasaFile | None:
    """Return the intents in the JSON `data`, or None if it is not Rasa data."""
    match data:
        case {"rasa_nlu_data": {"common_examples": list(examples)}}:
            records = (example for example in examples if isinstance(example, dict))
            return RasaFile([Intent(str(record.get("intent", "")), [record]) for record in records])
    return None


def build_records(source: Source, nlu_file: RasaFile) -> list[dict[str, Any]]:
    """Return a record for each intent of `nlu_file`, with responses from files near `source`.

    An intent's answer is the response with its name, or else the one that follows it in a rule.
    """
    if not nlu_file.nlu and not source.in_directory:
        raise InputError(
            f"{source.name}: this has no examples for Rasa's intents: name only the NLU file, "
            "and its responses are read from the files beside it"
        )
    responses: dict[str, list[Any]] = {}
    stories: list[Story] = []
    for file in [*_load_related_files(source), nlu_file]:
        responses |= file.templates | file.responses
        stories += file.rules + file.stories
    action_by_intent: dict[str, str] = {}
    for story in stories:
        for step, next_step in pairwise(story.steps):
            if str(next_step.action) in responses:
                action_by_intent.setdefault(str(step.intent), next_step.action)
    examples_by_intent = defaultdict[str, list[str]](list)
    for item in nlu_file.nlu:
        texts = _extract_texts(item.examples)
        examples_by_intent[item.intent] += [ENTITY.sub(r"\1", text) for text in texts]
    examples_by_intent.pop("", None)
    records = []
    for intent, examples in examples_by_intent.items():
        action = action_by_intent.get(intent, "")
        answers = _extract_texts(responses.get(f"utter_{intent}") or responses.get(action, []))
        records.append({"intent": intent, "examples": examples, "responses": answers})
    if records and not any(record["responses"] for record in records):
        source.on_warning(
            f"{source.name}: found no responses in or beside it, so there are no answers"
        )
    return records


def _extract_texts(items: str | list[Any]) -> list[str]:
    if isinstance(items, str):
        return re.findall(r"(?m)^ *[-*] *(.+?)(?: *<!--.*)?$", items)
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


def _convert_file(name: str, data: Any) -> RasaFile:
    try:
        return msgspec.convert({key: value for key, value in data.items() if value}, RasaFile)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: not in Rasa's format: {error}") from error


def _load_related_files(source: Source) -> Iterator[RasaFile]:
    for path in _list_related_paths(source):
        with open_source(path, source.context) as related_source:
            text = related_source.read_text()
        if path.suffix == ".md":
            responses = {
                f"utter_{intent}": [" ".join(response.split())]
                for intent, response in MARKDOWN_RESPONSE.findall(text)
            }
            yield RasaFile(responses=responses)
        elif re.search(r"(?m)^(?:responses|templates|rules|stories):", text):
            data = load_yaml(related_source.name, text)
            if isinstance(data, dict):
                yield _convert_file(related_source.name, data)


def _list_related_paths(source: Source) -> Iterator[Path]:
    """Rasa keeps responses and rules in "data" with the examples, and the domain above that."""
    directories = source.path.absolute().parents[:3] if source.path else ()
    names = [directory.name for directory in directories]
    directory_count = names.index("data") + 2 if "data" in names[:2] else 1
    for directory in directories[:directory_count]:
        for pattern in ("*.y*ml", "domain/*.y*ml", "responses.md"):
            yield from sorted(directory.glob(pattern))
