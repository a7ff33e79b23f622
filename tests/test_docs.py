"""The manual's commands and Python examples run as they are written."""

import json
import mailbox
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest

from esrerank import read_rows
from esrerank.local.processes import find_free_port, run_child_process, wait_for_http

from .support.files import ROOT, SAMPLE, write_csv
from .support.http import encode_ndjson
from .support.running import run_command

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Set-up, training and benchmarks take minutes, and Docker needs an engine of its own.
SKIPPED_COMMANDS = (
    "make ",
    "pip ",
    "npm ",
    "cd ",
    "esrerank train",
    "esrerank convert",
    "python",
    "docker ",
)
SERVERS = ("esrerank serve", "gunicorn")


def find_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def write_documents(directory):
    """Write the sample FAQ as the pages, the forum dump and the mail that the manual names."""
    (directory / "docs").mkdir()
    posts = ElementTree.Element("posts")
    for number, row in enumerate(read_rows(SAMPLE)):
        (directory / f"docs/{row.id}.md").write_text(f"# {row.question}\n\n{row.answer}\n")
        question = {"Id": f"{number}1", "PostTypeId": "1", "Title": row.question, "Body": ""}
        answer = {"Id": f"{number}2", "PostTypeId": "2", "ParentId": f"{number}1"}
        ElementTree.SubElement(posts, "row", question, Score="1")
        ElementTree.SubElement(posts, "row", answer, Body=row.answer, Score="1")
    ElementTree.ElementTree(posts).write(directory / "Posts.xml")
    for box in (mailbox.mbox(directory / "support.mbox"), mailbox.Maildir(directory / "Maildir")):
        kind = type(box).__name__
        subject = f"Subject: Do you read {kind}?"
        box.add(f"Message-ID: <1@{kind}>\nFrom: a@example.com\n{subject}\n\nI have one.\n")
        box.add(
            f"Message-ID: <2@{kind}>\nIn-Reply-To: <1@{kind}>\nFrom: b@example.com\n"
            f"{subject}\n\nYes.\n"
        )
        box.close()


@pytest.fixture
def localize(engine, name, tmp_path, monkeypatch):
    """Create the files and indices of the manual. Return a function that inserts their names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("ESRERANK_URL", engine.url)
    monkeypatch.setenv("ESRERANK_BIND", address)
    shutil.copy(SAMPLE, "faq.csv")
    write_csv(tmp_path / "tickets.csv", "question,id", [("money back please", "refund")])
    write_csv(tmp_path / "test.csv", "question,id", [("close my account", "account-delete")])
    (tmp_path / "more.md").write_text("## Who are you?\n\nA shop.\n")
    write_documents(tmp_path)
    (tmp_path / "mapping.json").write_text(*find_code_blocks(ROOT / "docs/indexing.md", "json"))
    assert run_command("index", "faq.csv", "--index", name).status == 0
    engine("POST", f"/{name}-posts/_bulk?refresh", encode_ndjson({"index": {}}, {"title": "Hello"}))

    def replace_names(text):
        text = text.replace("~/", f"{tmp_path}/")
        text = text.replace("127.0.0.1:8000", address).replace("http://127.0.0.1:9200", engine.url)
        return re.sub(r"\bfaq\b(?!\.csv)", name, re.sub(r"\bposts\b", f"{name}-posts", text))

    return replace_names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "sh")], ids=lambda page: page.name
)
def test_a_pages_commands(page, localize):
    with ExitStack() as server:
        for line in "".join(find_code_blocks(page, "sh")).splitlines():
            command = re.sub(r"^(\w+=\S+ )*", "", line)
            if command.startswith(SERVERS):
                server.close()
                process = server.enter_context(
                    run_child_process(["env", *shlex.split(localize(line), True)])
                )
                assert wait_for_http(
                    process, localize("http://127.0.0.1:8000/_esrerank/health"), 60
                ), line
            elif not command.startswith(SKIPPED_COMMANDS):
                result = subprocess.run(localize(line), shell=True, capture_output=True, text=True)
                assert result.returncode == 0, (line, result.stderr)
                assert not command.startswith("curl") or "error" not in json.loads(result.stdout)


def test_the_python_examples(localize):
    program = localize("\n".join(find_code_blocks(ROOT / "docs/python.md", "python")))
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_systemd_unit_gives_cupy_a_cache_that_it_may_write():
    (unit,) = find_code_blocks(ROOT / "docs/operating.md", "ini")
    directory = re.search(r"(?m)^CacheDirectory=(.+)", unit)[1]
    assert f"\nEnvironment=CUPY_CACHE_DIR=%C/{directory}\n" in unit
