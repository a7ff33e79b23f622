"""The index matches the files, or the run says why not."""

import pytest

from esrerank import read_rows
from esrerank.errors import RefusedError
from esrerank.indexer import files, index_rows, sync

from ..format_1 import MODEL
from ..support.files import write_csv

HEADER = "id,question,answer"
MANY = [(n, f"Question number {n}?", "An answer of some length.") for n in range(4000)]


def test_a_paraphrase_does_not_become_the_question_when_its_entry_is_deleted(
    index, tmp_path, get_live_ids
):
    rows = [("p", "How do I reset it?", "Use the link."), ("p", "I'm Ann, I forgot it", "")]
    others = [("q", "Who?", "We."), ("r", "Why?", "")]
    faq = tmp_path / "faq.csv"
    index(write_csv(faq, HEADER, rows + others))
    assert index(write_csv(faq, HEADER, rows[1:] + others)).assert_failure(5, "row 2", "'p'")
    assert index(write_csv(faq, HEADER, [("p", rows[0][1], ""), *others])).status == 0
    assert (index(write_csv(faq, HEADER, others)).status, get_live_ids()) == (0, "qr")


@pytest.mark.parametrize("emptied", ["faq.csv", "duplicates.csv"])
def test_a_file_that_is_emptied_while_it_is_read(
    index, list_indices, tmp_path, monkeypatch, emptied
):
    def wrap_reader(read):
        def iter_rows(*arguments, **options):
            for row in read(*arguments, **options):
                if row.where.endswith(f"{emptied}, row 2400"):
                    (tmp_path / emptied).write_text("")
                yield row

        return iter_rows

    for reader in ("read_rows", "read_paraphrases"):
        monkeypatch.setattr(files.readers, reader, wrap_reader(getattr(files.readers, reader)))
    faq, duplicates = (write_csv(tmp_path / n, HEADER, MANY) for n in ("faq.csv", "duplicates.csv"))
    result = index(faq, "--duplicates", duplicates, "--force")
    assert result.assert_failure(5, f"{emptied} changed while it was being read")
    assert list_indices() == []


def test_a_file_that_is_replaced_by_a_rename_is_read_whole(tmp_path, write_faq):
    rows = read_rows(faq := write_csv(tmp_path / "faq.csv", HEADER, MANY))
    next(rows)
    write_faq("A").replace(faq)
    assert len(list(rows)) == len(MANY) - 1


@pytest.mark.parametrize("change", ["loses a page", "is replaced", "is removed"])
def test_a_directory_that_changes_while_it_is_read(tmp_path, change):
    def write_site(name, pages):
        (directory := tmp_path / name).mkdir()
        for page in pages:
            (directory / f"{page}.html").write_text(f"<title>Page {page}</title><p>Some text.</p>")
        return directory

    rows = read_rows(directory := write_site("site", "ab"))
    next(rows)
    if change == "loses a page":
        (directory / "b.html").unlink()
    else:
        directory.rename(tmp_path / "old")
    if change == "is replaced":
        write_site("site", "abc")
    with pytest.raises(RefusedError, match="changed while"):
        list(rows)


def test_a_log_may_grow_in_a_directory_that_is_read(tmp_path):
    (tmp_path / "a.html").write_text("<title>Page</title><p>Some text.</p>")
    rows = read_rows(tmp_path)
    next(rows)
    (tmp_path / "build-log.txt").write_text("Done.")
    assert list(rows) == []


def test_an_edited_document_is_reported_and_restored(engine, index, name, write_faq, run_status):
    index(write_faq("AB"))
    engine("POST", f"/{name}/_update/A?refresh", {"doc": {"answer": "Edited."}})
    output = run_status().out
    assert "was edited after it was built" in output
    assert "100%" not in output
    assert index(write_faq("AB"), "--json").json()["outcome"] == "built"
    assert engine("GET", f"/{name}/_source/A").json()["answer"] == "An answer."


def test_an_omitted_option_is_refused_without_its_reset_flag(index, write_faq, tmp_path):
    (tmp_path / "m.json").write_text('{"settings": {"number_of_replicas": 0}}')
    options_by_reset_flag = {
        "--no-duplicates": ["--duplicates", write_csv(tmp_path / "d", "question,id", [("x", "A")])],
        "--model bundled": ["--model", MODEL],
        "--language english": ["--language", "german"],
        "--no-mapping": ["--mapping", tmp_path / "m.json"],
    }
    for reset_flag, option in options_by_reset_flag.items():
        assert index(write_faq("AB"), *option).status == 0
        assert index(write_faq("AB"), "--force").assert_failure(
            5, option[0], f"use {reset_flag} if"
        )
        assert index(write_faq("AB"), *reset_flag.split(), "--json").json()["outcome"] == "built"
        assert index(write_faq("AB"), "--json").json()["outcome"] == "unchanged"
    assert index(write_faq("AB"), "--no-mapping", *option).assert_failure(3, "cannot both")


def test_index_rows_refuses_an_omitted_option(engine, name):
    def run_build(**options):
        return index_rows([{"id": "A", "question": "Q"}], name, url=engine.url, **options).outcome

    run_build(duplicates=[{"id": "A", "question": "R"}], model=MODEL)
    with pytest.raises(RefusedError, match="--no-duplicates --model bundled"):
        run_build()
    assert run_build(no_duplicates=True, model="bundled") == "built"


def test_a_new_bundled_model_rebuilds_without_a_reset_flag(index, write_faq, monkeypatch):
    with monkeypatch.context() as last_release:
        last_release.setattr(sync, "BUNDLED", MODEL)
        index(write_faq("AB"), "--model", MODEL)
    assert index(write_faq("AB"), "--json").json()["outcome"] == "built"
