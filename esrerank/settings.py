"""The operator's settings, which no request can change."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from .errors import InputError

DEFAULT_URL = "http://127.0.0.1:9200"
JOB_TIMEOUT = 120.0  # seconds for one request of a job that no user is waiting on
LOCK_TIMEOUT = 600.0  # seconds for another index run to finish
MAX_WINDOW = 10_000  # the engine's default limit on hits

Device = Literal["auto", "cpu", "gpu"]
DEVICES = get_args(Device)
CandidateSource = Literal["hybrid", "bm25"]
CANDIDATE_SOURCES = get_args(CandidateSource)
INDEX_PATTERN = re.compile(r'(?!\.+$)[^-_+\s\\/?"<>|,#][^\s\\/?"<>|,#]*')


def check_index_name(name: str, *, pattern: bool = False) -> None:
    """Raise InputError unless `name` is a valid index name. With `pattern`, it may contain `*`."""
    if name != name.lower() or not INDEX_PATTERN.fullmatch(name) or ("*" in name and not pattern):
        banned = "spaces or commas" if pattern else "spaces, commas or wildcards"
        raise InputError(f"{name!r} cannot name an index: use lower case, with no {banned}")


@dataclass(frozen=True)
class Settings:
    """Each field is the `esrerank serve` option of the same name."""

    index: tuple[str, ...]
    field: tuple[str, ...] = ()
    model: str | Path | None = None
    window: int = 20
    candidates: CandidateSource = "hybrid"
    device: Device = "auto"
    threshold: float = 0.8
    timeout: float = 10.0
    passthrough: bool = False
    rerank_boosted: bool = False
    log_queries: bool = False
    rerank_api: bool = False
    answer_field: tuple[str, ...] = ()  # () selects the default, and ("",) selects no field
    partition_field: str | None = None
    cache_directory: str | Path | None = None

    def __post_init__(self) -> None:
        for option in fields(self):  # the string "false" is truthy, and would disable the guard
            value = getattr(self, option.name)
            if option.type in (bool, int) and type(value) is not option.type:
                type_name = option.type.__name__
                raise InputError(f"{option.name} must be of type {type_name}, got {value!r}")
        for name in self.index:
            check_index_name(name, pattern=True)
        if self.candidates not in CANDIDATE_SOURCES:
            choices = " or ".join(CANDIDATE_SOURCES)
            raise InputError(f"candidates must be {choices}, got {self.candidates!r}")
        if not 1 <= self.window <= MAX_WINDOW:
            raise InputError(f"window must be between 1 and {MAX_WINDOW}, got {self.window}")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be between 0 and 1, got {self.threshold}")
        if not self.timeout > 0:
            raise InputError(f"timeout must be greater than 0 seconds, got {self.timeout}")

    @cached_property
    def text_fields(self) -> tuple[str, ...]:
        """The fields that may hold a hit's text, in order. Our own indices use `question`."""
        return tuple(dict.fromkeys([*self.field, "question"]))
