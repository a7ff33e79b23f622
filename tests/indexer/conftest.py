import pytest

from ..support.files import write_csv
from ..support.running import run_command


@pytest.fixture
def write_faq(tmp_path):
    """A function that writes a CSV file with one entry for each of `letters`."""

    def write_file(letters, answer="An answer."):
        rows = [(letter, f"What is {letter}?", answer) for letter in letters]
        return write_csv(tmp_path / f"{letters or 'empty'}.csv", "id,question,answer", rows)

    return write_file


@pytest.fixture
def get_live_ids(engine, name):
    return lambda: "".join(sorted(engine.ids(name, {"size": 99})))


@pytest.fixture
def list_indices(engine, name):
    return lambda: sorted(engine("GET", f"/{name}*/_alias").json())


@pytest.fixture
def run_status(engine, name):
    return lambda *arguments, url=engine.url: run_command(
        "status", "--index", name, "--url", url, *arguments
    )
