"""`esrerank duplicates`."""

import csv
import io

import pytest

from .support.files import write_csv
from .support.http import build_match_body
from .support.running import run_command

ROWS = [
    ("=a", "How do I reset my password?", "Use the link."),
    ("b", "How much does shipping cost?", "Five euros."),
    ("c", "Who founded the company?", "Two sisters."),
    ("-d", "=How can I reset my password?", "Use the link."),
    ("e", "How much does shipping cost?", "Five euros."),
    ("f", "how do i reset a password", "Use the link."),
    ("g", "🙂", "A smile."),
    ("h", "🚀", "A rocket."),
]


@pytest.fixture
def file(index, tmp_path):
    index(path := write_csv(tmp_path / "faq.csv", "id,question,answer", ROWS))
    return path


@pytest.fixture
def duplicates(engine, name):
    return lambda *more: run_command("duplicates", "--index", name, "--url", engine.url, *more)


def get_group_members(result):
    groups = result.json()["groups"]
    return [{pair[key] for pair in pairs for key in ("id", "duplicate_of")} for pairs in groups]


def test_groups_come_best_first(file, duplicates):
    assert get_group_members(duplicates("--json")) == [{"b", "e"}, {"=a", "-d", "f"}]
    assert get_group_members(duplicates("--json", "--top", 1)) == [{"b", "e"}]
    assert get_group_members(duplicates("--json", "--min-similarity", 0.99)) == [{"b", "e"}]
    assert duplicates().out.count("How much does shipping cost?") == 2


def test_the_csv_escapes_formulas_and_is_accepted_by_index(engine, file, duplicates, index, name):
    text = duplicates("--csv").out
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert not any(cell.startswith(("=", "-")) for cell in cells)
    reviewed = file.with_name("reviewed.csv")
    reviewed.write_text(text)
    summary = index(file, "--duplicates", reviewed, "--json").json()
    assert (summary["entries"], summary["skipped_links"]) == (5, 0)
    assert engine.ids(name, build_match_body("password")) == ["=a"]
    assert duplicates().out == "No duplicates.\n"


def test_duplicates_are_found_in_an_index_without_encodings(load, duplicates):
    load({"title": question} for _, question, _ in ROWS[:5])
    assert get_group_members(duplicates("--json", "--field", "title")) == [{"1", "4"}, {"0", "3"}]
