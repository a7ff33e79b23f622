"""The readers' options and counts, through `esrerank index` and `index_rows`."""

import pytest

from esrerank import read_rows
from esrerank.errors import RefusedError
from esrerank.indexer import index_rows

ARTICLE = "# Tandem guide\n\n" + "".join(
    f"## {heading}\n\n{'Hold the frame, and pull the lever until it clicks. ' * 8}\n\n"
    for heading in ("Unlocking", "Braking", "Parking")
)
DRAFT = "---\ndraft: true\n---\n# Secret prices\n\nThey rise in May.\n"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "guide.md").write_text(ARTICLE)
    (tmp_path / "prices.md").write_text(DRAFT)
    (tmp_path / "notes.rst").write_text("Depot notes\n===========\n\nThe gate code is 12.\n")
    return tmp_path


def test_the_summary_counts_skipped_drafts_and_files(index, site):
    summary = index(site, "--dry-run", "--json").json()
    assert (summary["entries"], summary["skipped_drafts"], summary["skipped_files"]) == (1, 1, 1)
    assert "1 entry, 1 draft skipped, 1 file skipped" in index(site, "--dry-run").out


def test_include_reads_another_format(index, site):
    summary = index(site, "--include", "rst", "--dry-run", "--json").json()
    assert (summary["entries"], summary["skipped_files"]) == (2, 0)
    result = index(site, "--include", "exe")
    assert (result.status, "'exe' is not one of" in result.err) == (2, True)


def test_split_headings_gives_an_entry_for_each_section(engine, index, name, site):
    assert index(site, "--split", "headings", "--json").json()["entries"] == 3
    hits = engine.search(name, {})["hits"]["hits"]
    assert {hit["_source"]["anchor"] for hit in hits} == {"unlocking", "braking", "parking"}
    rows = read_rows(site, split="headings")
    assert index_rows(rows, name, url=engine.url).outcome == "unchanged"


def test_a_named_draft_is_not_an_empty_file(index, site):
    arguments = [site / "guide.md", site / "prices.md", "--split", "never", "--dry-run", "--json"]
    summary = index(*arguments).json()
    assert (summary["entries"], summary["skipped_drafts"]) == (1, 1)
    assert index(site / "prices.md").assert_failure(5, "there are no entries", "1 draft skipped")


def test_a_shrinkage_refusal_mentions_the_drafts(engine, name):
    records = [{"id": letter, "question": f"{letter}?", "answer": "Yes."} for letter in "ABC"]
    index_rows(records, name, url=engine.url)
    mostly_drafts = [record | {"draft": record["id"] != "A"} for record in records]
    with pytest.raises(RefusedError, match=r"from 3 to 1.*2 drafts skipped"):
        index_rows(mostly_drafts, name, url=engine.url)


def test_a_change_to_an_included_file_is_detected(site):
    rows = read_rows(site, include_formats=["rst"])
    next(rows)
    (site / "notes.rst").write_text("Depot notes\n===========\n\nThe gate code has changed.\n")
    with pytest.raises(RefusedError, match="changed while"):
        list(rows)
