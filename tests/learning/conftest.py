import csv
import json
from datetime import UTC, datetime, timedelta

import pytest

from ..support.running import run_command


class LogBuilder:
    """Builds the lines that `serve --log-queries` would write."""

    def __init__(self, path, index):
        self.path, self.index, self.lines = path, index, []
        self.time = datetime.now(UTC)

    def add_search(self, text, ids=(), *, delay=60, **overrides):
        self.time += timedelta(seconds=delay)
        search = {"index": self.index, "text": text, "ids": ids, "from": 0, "reranked": True}
        self._add_line("request", searches=[search | {"confidence": 0.2} | overrides])

    def add_click(self, text, entry_id, session):
        self._add_line("click", query=text, id=entry_id, session=session, index=None)

    def add_sessions(self, text, entry_id, *sessions):
        """Each session searches, is shown `entry_id` below two others, and clicks it."""
        for session in sessions:
            self.add_search(text, ["gift-wrap", "warranty", entry_id])
            self.add_click(text, entry_id, session)

    def save(self):
        self.path.write_text("".join(self.lines))
        return self.path

    def _add_line(self, message, **fields):
        line = {"time": self.time.isoformat(), "level": "info", "message": message, **fields}
        self.lines.append(json.dumps(line) + "\n")


@pytest.fixture
def log(tmp_path, sample):
    return LogBuilder(tmp_path / "proxy.log", sample)


@pytest.fixture
def output_file(tmp_path):
    return tmp_path / "paraphrases.csv"


@pytest.fixture
def run_learn(engine, log, output_file):
    """Run `esrerank learn`, by default on `log`."""

    def run_learn(*arguments, files=None):
        options = ["--index", log.index, "--out", output_file, "--url", engine.url]
        return run_command("learn", *(files or [log.save()]), *options, *arguments)

    return run_learn


@pytest.fixture
def learn_paraphrases(run_learn, output_file):
    """Run `esrerank learn`, and return the id of each applied row by its text."""

    def learn_paraphrases(*arguments, **options):
        run_learn("--json", *arguments, **options).json()
        with output_file.open(encoding="utf-8-sig", newline="") as file:
            return {row["question"]: row["id"] for row in csv.DictReader(file) if not row["note"]}

    return learn_paraphrases
