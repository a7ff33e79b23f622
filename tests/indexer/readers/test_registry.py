import gzip
import io
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import msgspec
import pytest

from esrerank.errors import InputError
from esrerank.indexer.readers import read_rows

from .helpers import (
    build_docx,
    build_eml,
    build_message,
    build_paragraph,
    build_pdf,
    build_workbook,
    build_xml,
    build_zip,
    get_pairs,
)

TEXTS = {
    "faq.csv": "# Our FAQ\nquestion,answer\nWhy?,So.\n",
    "faq.json": '[{"question": "Why?", "answer": "So."}]',
    "faq.jsonl": '{"question": "Why?", "answer": "So."}\n',
    "faq.md": "An introduction.\n\n## Why?\n\nSo.\n",
    "intents.json": '{"intents": [{"tag": "a", "patterns": ["Why?"], "responses": ["So."]}]}',
    "faq.txt": "Q: Why?\nA: So.\n",
    "faq.yml": "# Our FAQ\n- question: Why?\n  answer: So.\n",
    "faq.html": "<!DOCTYPE html><title>Why?</title><p>So.</p>",
    "faq.mbox": build_message("Why?") + build_message("Re: Why?", "So."),
    "faq.eml": build_eml("Re: Why?", "So."),
    "faq.rst": "Why?\n====\n\nSo.\n",
    "faq.adoc": "== Why?\n\nSo.\n",
    "faq.mediawiki": "== Why? ==\n\nSo.\n",
    "faq.xml": '<?xml version="1.0"?><faq><question>Why?</question><answer>So.</answer></faq>',
    "Posts.xml": build_xml(
        "posts",
        'Id="1" PostTypeId="1" Title="Why?"',
        'Id="2" PostTypeId="2" ParentId="1" Body="So."',
    ),
}
FILES = {name: text.encode() for name, text in TEXTS.items()}
FILES["faq.docx"] = build_docx(build_paragraph("Why?", "Heading1"), build_paragraph("So."))
FILES["faq.pdf"] = build_pdf([[("Why?", "title"), ("So.", "body")]])
FILES["faq.xlsx"] = build_workbook(FAQ=[["question", "answer"], ["Why?", "So."]])


@pytest.mark.parametrize("name", FILES)
def test_any_format_may_be_gzipped(read, name):
    assert get_pairs(read(f"{name}.gz", gzip.compress(FILES[name]))) == [("Why?", "So.")]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_standard_input_is_detected_by_its_content(monkeypatch, name, compress):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(compress(FILES[name]))))
    rows = list(read_rows(Path("-")))
    assert get_pairs(rows) == [("Why?", "So.")]
    assert rows[0].where.startswith("standard input")


@pytest.mark.parametrize("name", FILES)
def test_an_empty_file_yields_nothing(read, name):
    assert read(name, b"") == []


@pytest.mark.parametrize("name", FILES)
def test_a_gzip_that_is_truncated_is_refused(read_error, name):
    assert "damaged gzip" in read_error(f"{name}.gz", gzip.compress(FILES[name])[:-5])


@pytest.mark.parametrize("name", FILES)
def test_damage_gives_valid_rows_or_an_input_error(read, name):
    generator, outcomes = random.Random(0), []
    for _ in range(100):
        content = bytearray(FILES[name])
        offset = generator.randrange(len(content))
        content[offset : offset + generator.randrange(3)] = [
            generator.choice(b'\n\r\t ,"<>[{\\#\xff')
        ]
        try:
            rows = read(name, bytes(content))
        except InputError as error:
            assert name in str(error)
            outcomes.append(None)
        else:
            assert [row.question for row in rows if not row.question.strip()] == []
            assert len(msgspec.json.decode(msgspec.json.encode(rows))) == len(rows)
            outcomes.append(get_pairs(rows))
    assert any(outcome != [("Why?", "So.")] for outcome in outcomes)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.csv", "No such file"), ("", "no Markdown or HTML")]
)
def test_a_path_with_nothing_to_read_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        list(read_rows(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "head", "line", "tail"),
    [
        ("faq.csv", "question,answer\n", "Why?,{}\n", ""),
        ("faq.jsonl", "", '{{"question": "Why?", "answer": "{}"}}\n', ""),
        ("Posts.xml", "<posts>", '<row Id="1" PostTypeId="1" Title="{}"/>\n', "</posts>"),
    ],
)
def test_a_large_file_is_not_held_in_memory(write, name, head, line, tail):
    path = write(name, head + line.format("x" * 2000) * 2000 + tail)
    next(read_rows(path))  # the reader's imports are not the file's cost
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(path)) == 2000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_reading_a_csv_imports_no_format_library(write):
    script = (
        "import pathlib, sys, esrerank.indexer.readers as readers;"
        "list(readers.read_rows(pathlib.Path(sys.argv[1])));"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, write("faq.csv", FILES["faq.csv"])]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    libraries = (
        "bs4 docutils lxml mammoth markdown_it mwparserfromhell pypdfium2 python_calamine yaml"
    )
    assert "csv" in modules
    assert set(libraries.split()) & set(modules) == set()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("faq.doc", b"\xd0\xcf\x11\xe0", "Word 97-2003, which is not a supported format: save it"),
        ("faq.txt", b"{\\rtf1 Why?}", "this is RTF"),
        ("faq.tex", b"\\section{Why?}\nSo.", "this is LaTeX"),
        ("faq.msg", b"\xd0\xcf\x11\xe0", "this is an Outlook mail file"),
        ("faq", build_zip({"ppt/presentation.xml": ""}), "this is a presentation"),
        ("faq", build_zip({"faq.md": "# Why?"}), "this is an archive"),
        ("faq.docx", b"\xd0\xcf\x11\xe0", "if it is in an older format or has a password"),
    ],
    ids=range(7),
)
def test_an_unsupported_format_is_refused_by_its_name(read_error, name, content, cause):
    assert cause in read_error(name, content)
