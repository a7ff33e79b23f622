"""Assign roles (question, answer, id, duplicate_of) to the columns of a table, by their names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from esrerank.errors import InputError

from .question_patterns import ANSWER_WORDS, QUESTION_WORDS
from .row import Columns


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without accents, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name)).casefold() or name


QUESTION = "|".join(map(normalize_column_name, QUESTION_WORDS))
ANSWER = "|".join(map(normalize_column_name, ANSWER_WORDS))
AFFIX = "(?:faqs?|user|customer|bot|sample|standard|canonical|main|text|html|en|english)?"
UTTERANCES = "patterns?|utterances|examples|trainingphrases|phrases|queries"
# Each pattern must match a whole normalized name, and applies only if no earlier one matches.
DEFAULT_NAMES: dict[str, tuple[str, ...]] = {
    "question": (
        "questions?|questiontext",
        f"{AFFIX}(?:{QUESTION}){AFFIX}",
        "q|title|subject|query|prompt|utterance",
        f"{AFFIX}instruction",
        f"{UTTERANCES}|{AFFIX}(?:query|title|utterance|input|problem|issue)"
        "|faq|heading|header|ques",
    ),
    "answer": (
        "answers?|answertext",
        f"{AFFIX}(?:{ANSWER}){AFFIX}",
        "a|response|reply|solution|resolution|body|content|text",
        f"{AFFIX}(?:responses?|reply|replies|body|content|output|completion|ans){AFFIX}"
        "|acceptedanswer|description|desc|details",
    ),
    "id": ("id|qnaid", "qid|questionid|faqid"),
    "duplicate_of": ("duplicateof",),
}
# Each first name is the question only beside the second: in schema.org, and in chatbot data.
PAIRED_NAMES = [("name", "acceptedanswer"), ("text", "responses?")]
# Names that contain such a word, like "Approved answer", apply only if both roles are found.
ROLE_WORDS = {"question": re.compile(QUESTION), "answer": re.compile(ANSWER)}
MAX_NAME_WORDS = 4
# Punctuation, a change of case, or a change between the Latin script and Chinese or Korean.
_CJK = "[\u3040-\ud7af]"
WORD_BOUNDARY = re.compile(
    rf"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<={_CJK})(?=[A-Za-z])|(?<=[A-Za-z])(?={_CJK})"
)
METADATA_WORD = re.compile(
    r"(?:id|no|nr|number|count|type|category|date|url|link|by|score|status)$"
)
NUMBERED_QUESTION = re.compile(rf"(?:{QUESTION}|q|utterance|pattern)\d+")
NUMBERED_ANSWER = re.compile(rf"(?:{ANSWER}|a)\d+")
PARAPHRASE_NAME = re.compile(
    r"(?:(?:alt|alternat(?:e|ive)|similar)(?:questions?|phrasings?)|(?:question)?"
    r"(?:alternatives?|varia(?:nt|tion)s?|paraphrases?))\d*"
)
SECTION_NAME = "(?:sub)?(?:category|section|topic|group)"
NON_ANSWER_NAMES = {"category", "date", "language", "section", "source", "tags", "topic", "url"}
PRIVATE_NAME = "suggestedquestions"  # QnA Maker logs its users' queries in this column
MAX_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Header:
    """The name of the column that has each role, and the names of the others."""

    question: str
    answer: str | None
    id: str | None
    duplicate_of: str | None
    paraphrases: list[str]
    others: list[str]


def parse_header(location: str, names: Sequence[str], columns: Columns) -> Header:
    """Assign roles to the column `names`, preferring those that `columns` gives.

    Raises `InputError`, starting with `location`, if a role is missing or ambiguous.
    """
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{location}: {count} columns are named {name!r}: rename all but one")
    name_by_role: dict[str, str] = {}
    for role, candidates in find_role_candidates(names, columns).items():
        if len(candidates) > 1:
            remedy = f"name one with --{role}" if hasattr(columns, role) else "keep one"
            raise InputError(
                f"{location}: the {role} could be any of {_format_names(candidates)}: {remedy}"
            )
        if candidates:
            name_by_role[role] = candidates[0]
        elif role == "question" or (getattr(columns, role, None) and not columns.optional):
            raise build_missing_column_error(location, role, names, columns)
    others = [
        name
        for name in names
        if name not in name_by_role.values() and normalize_column_name(name) != PRIVATE_NAME
    ]
    has_possible_answer = not NON_ANSWER_NAMES.issuperset(map(normalize_column_name, others))
    if has_possible_answer and "answer" not in name_by_role and columns.answer is None:
        error = build_missing_column_error(location, "answer", names, columns)
        raise InputError(f"{error}, or pass --answer '' if there is none")
    paraphrases = []
    # With no answer, or with numbered answers too, the columns contain different questions.
    if "answer" in name_by_role and not _filter_names(NUMBERED_ANSWER, names):
        paraphrases += _filter_names(NUMBERED_QUESTION, others)
        paraphrases += _filter_names(PARAPHRASE_NAME, others)
    question = name_by_role["question"]
    if NUMBERED_QUESTION.fullmatch(normalize_column_name(question)):
        others = [name for name in others if name not in paraphrases]
    answer, id_, duplicate_of = map(name_by_role.get, ("answer", "id", "duplicate_of"))
    return Header(question, answer, id_, duplicate_of, paraphrases, others)


def build_missing_column_error(
    location: str, role: str, names: Sequence[str], columns: Columns
) -> InputError:
    """Return the error for `names` at `location` having no column for `role` in `columns`."""
    requested_name = getattr(columns, role)
    column = f"column {requested_name!r}" if requested_name else f"{role} column"
    return InputError(
        f"{location}: no {column} among {_format_names(names)}: name it with --{role}"
    )


def find_role_candidates(names: Sequence[str], columns: Columns) -> dict[str, list[str]]:
    """Return, for each role, those of `names` that match `columns` or else its default names."""
    candidates = _match_requested_names(names, columns)
    assigned_names = {name for group in candidates.values() for name in group}
    free_names = [name for name in names if name not in assigned_names]
    default_roles = {"question", "answer"} - candidates.keys()
    for role, patterns in DEFAULT_NAMES.items():
        matches = (_filter_names(pattern, free_names) for pattern in patterns)
        candidates.setdefault(role, next(filter(None, matches), []))
    if "question" in default_roles and not candidates["question"]:
        for question_pattern, answer_pattern in PAIRED_NAMES:
            questions = _filter_names(question_pattern, free_names)
            answers = _filter_names(answer_pattern, free_names)
            if questions and answers:
                candidates["question"] = questions[:1]
                if "answer" in default_roles:
                    candidates["answer"] = answers
        if candidates["answer"] and not candidates["question"]:
            numbered = _filter_names(NUMBERED_QUESTION, free_names)
            numbered.sort(key=lambda name: (len(name), normalize_column_name(name)))
            candidates["question"] = numbered[:1]
    extended = candidates | {
        role: candidates[role] or [name for name in free_names if _has_role_word(name, role)]
        for role in default_roles
    }
    if extended["question"] and extended["answer"] and extended["question"] != extended["answer"]:
        candidates = extended
    return {role: candidates[role] for role in DEFAULT_NAMES}


def _match_requested_names(names: Sequence[str], columns: Columns) -> dict[str, list[str]]:
    candidates: dict[str, list[str]] = {}
    for role in DEFAULT_NAMES:
        requested_name = getattr(columns, role, None)
        if requested_name == "":  # the file has no such column
            candidates[role] = []
        elif requested_name:
            normalized = normalize_column_name(requested_name)
            matches = [name for name in names if normalize_column_name(name) == normalized]
            if matches or not columns.optional:
                candidates[role] = [name for name in matches if name == requested_name] or matches
    return candidates


def _filter_names(pattern: str | re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, normalize_column_name(name))]


def _has_role_word(name: str, role: str) -> bool:
    words = [normalize_column_name(word) for word in WORD_BOUNDARY.split(name) if word]
    return (
        len(words) <= MAX_NAME_WORDS
        and any(map(ROLE_WORDS[role].fullmatch, words))
        and not METADATA_WORD.match(words[-1])
        and not name.endswith(("?", "."))
        and normalize_column_name(name) != PRIVATE_NAME
    )


def _format_names(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:MAX_NAMES_SHOWN])
    omitted_count = len(names) - MAX_NAMES_SHOWN
    return f"{shown} and {omitted_count} more" if omitted_count > 0 else shown
