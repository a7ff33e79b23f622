"""What ends up in the index."""

import base64
import gzip
import json
import subprocess

import pytest

from esrerank.model.codec import FIELD

from ..support.files import SAMPLE, SHARED, needs_shared, write_csv
from ..support.http import build_match_body
from ..support.running import ESRERANK, run_app_server

PRIVATE = "my neighbour Zebediah took the parcel"


def fetch_sources(engine, name):
    return {hit["_id"]: hit["_source"] for hit in engine.search(name, {"size": 99})["hits"]["hits"]}


def write_mapping(directory, **body):
    (directory / "mapping.json").write_text(json.dumps(body))
    return directory / "mapping.json"


@pytest.fixture
def duplicates(tmp_path):
    return write_csv(
        tmp_path / "dups.csv", "question,id", [(PRIVATE, "order-track"), ("x", "gone")]
    )


def test_columns_are_kept_and_short_values_are_facets(engine, index, name, tmp_path):
    rows = [
        ("1", "Q1", "A1", "red", "x" * 40_000, "7", "u"),
        ("2", "Q2", "A2", "red", "y", "8", "v"),
    ]
    assert (
        index(write_csv(tmp_path / "f.csv", "id,question,answer,tag,note,No.,_index", rows)).status
        == 0
    )
    expected = {
        "question": "Q2",
        "answer": "A2",
        "tag": "red",
        "note": "y",
        "No_": "8",
        "index": "v",
    }
    assert fetch_sources(engine, name)["2"] == expected
    assert len(fetch_sources(engine, name)["1"]["note"]) == 40_000
    facets = {"aggs": {field: {"terms": {"field": field}} for field in ("tag", "note")}}
    actual = engine.search(name, facets)["aggregations"]
    assert actual["tag"]["buckets"] == [{"key": "red", "doc_count": 2}]
    assert actual["note"]["buckets"] == [{"key": "y", "doc_count": 1}]


def test_json_values_keep_their_types(engine, index, name, tmp_path):
    first = {"question": "Q", "answer": "A", "votes": 3, "tags": ["a"], "by": {"team": "x"}}
    second = {"question": "R", "answer": "B", "by": "nobody"}
    (tmp_path / "f.json").write_text(json.dumps([first, second]))
    assert index(tmp_path / "f.json").status == 0
    assert list(fetch_sources(engine, name).values()) == [first, second]


def test_gzip_on_standard_input_gives_the_same_index(engine, index, name):
    command = [*ESRERANK, "index", "-", "--index", name, "--url", engine.url]
    result = subprocess.run(command, input=gzip.compress(SAMPLE.read_bytes()), capture_output=True)
    assert (result.returncode, result.stderr, result.stdout.count(b"\n")) == (0, b"", 1)
    assert index(SAMPLE, "--json").json()["outcome"] == "unchanged"


@needs_shared
@pytest.mark.parametrize(
    ("export", "entries", "duplicates"),
    [
        ("Mental_Health_FAQ.csv", 74, 0),
        ("QnA Maker Sample FAQ.xlsx", 9, 0),
        ("SampleQnAs.tsv", 11, 0),
        ("basic-kb.tsv", 16, 0),
        ("confluence", 8, 0),
        ("stackexchange-cardano", 1037, 5),
    ],
)
def test_a_real_export_has_the_expected_counts(engine, index, name, export, entries, duplicates):
    summary = index(SHARED / "exports" / export, "--json").json()
    assert (summary["entries"], summary["duplicates"]) == (entries, duplicates)
    assert engine("GET", f"/{name}/_count").json()["count"] == entries


def test_known_duplicates_feed_both_stages_and_are_never_shown(engine, index, name, duplicates):
    summary = index(SAMPLE, "--duplicates", duplicates, "--json").json()
    assert (summary["entries"], summary["duplicates"], summary["skipped_links"]) == (40, 1, 1)
    assert engine.ids(name, build_match_body("neighbour")) == ["order-track"]
    everything = {"fields": ["*"], "stored_fields": ["*"], "_source": True}
    search = build_match_body(f"{PRIVATE} order", highlight={"fields": {"*": {}}}, **everything)
    with run_app_server(engine.url, name) as http:
        without_name = build_match_body(PRIVATE.replace("Zebediah ", ""))
        best = http.search(name, without_name, "?esrerank=explain")["hits"]["hits"][0]
        responses = [http.search(name, search), engine.search(name, search)]
    assert (best["_id"], best["_esrerank"]["similarity"] > 0.6) == ("order-track", True)
    for response in responses:
        hit = response["hits"]["hits"][0]
        assert hit["fields"]["question"] == ["Where is my order?"]
        assert hit["highlight"] == {"question": ["Where is <em>my</em> <em>order</em>?"]}
    responses.append(engine("GET", f"/{name}/_doc/order-track").json())
    assert "zebediah" not in json.dumps(responses).lower()


def test_a_paraphrase_goes_to_the_entry_with_the_most_votes(engine, index, name, tmp_path):
    clicks = [("send it back", "refund")] * 50 + [("send it back", "order-cancel")]
    file = write_csv(tmp_path / "clicks.csv", "question,id", clicks)
    assert index(SAMPLE, "--duplicates", file, "--json").json()["outvoted"] == 1
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, build_match_body("send it back"))[0] == "refund"


def test_a_duplicates_file_has_the_faqs_column_names_or_the_usual_ones(index, tmp_path):
    faq = [write_csv(tmp_path / "f.csv", "Nr,Frage", [("1", "A")]), "--id=Nr", "--question=Frage"]
    for header, rows in [("Frage,Nr", [("B", "1")]), ("question,id", [("C", "1")])]:
        file = write_csv(tmp_path / "d.csv", header, rows)
        assert index(*faq, "--duplicates", file, "--json").json()["duplicates"] == 1
    odd = write_csv(tmp_path / "d.csv", "question,canonical", [("B", "1")])
    assert index(*faq, "--duplicates", odd).assert_failure(
        3, "no question has an id", "'canonical'"
    )


def test_one_qna_maker_question_may_have_an_answer_for_each_plan(index, tmp_path):
    rows = [("Price?", "Nothing", "web", "plan:free"), ("Price?", "9 euros", "web", "plan:pro")]
    file = write_csv(tmp_path / "kb.csv", "Question,Answer,Source,Metadata", rows)
    assert index(file, "--json").json()["entries"] == 2


def test_the_encoding_stays_small_however_many_duplicates(engine, index, name, tmp_path):
    rows = [("1", f"question {n} about topic {n % 17}", "") for n in range(500)]
    assert index(write_csv(tmp_path / "f.csv", "id,question,answer", rows)).status == 0
    (hit,) = engine.search(name, {"docvalue_fields": [FIELD]})["hits"]["hits"]
    assert 2 * 256 < len(base64.b64decode(hit["fields"][FIELD][0] + "==")) <= 17 * 256 + 1000


@pytest.mark.parametrize(
    "question",
    [
        {"store": True},
        {"term_vector": "yes"},
        {"fields": {"raw": {"type": "keyword"}}},
        {"type": "keyword"},
    ],
    ids=str,
)
def test_a_mapping_that_would_show_duplicates_is_refused(index, duplicates, tmp_path, question):
    mapping = write_mapping(tmp_path, mappings={"properties": {"question": question}})
    refused = index(SAMPLE, "--mapping", mapping, "--duplicates", duplicates)
    assert refused.assert_failure(3, "would show known duplicates")
    assert index(SAMPLE, "--mapping", mapping).status == 0


def test_a_completion_field_of_its_own_has_no_duplicates(engine, index, name, duplicates, tmp_path):
    properties = {"question": {"copy_to": "suggest"}, "suggest": {"type": "completion"}}
    mapping = write_mapping(tmp_path, mappings={"properties": properties})
    assert index(SAMPLE, "--mapping", mapping, "--duplicates", duplicates).status == 0
    body = {"suggest": {"s": {"prefix": "my", "completion": {"field": "suggest"}}}}
    options = engine.search(name, body)["suggest"]["s"][0]["options"]
    assert [option["_id"] for option in options] == ["ship-damaged"]


def test_custom_analyzer_and_settings_override_the_defaults(engine, index, name, tmp_path):
    settings = {"number_of_replicas": 0, "analysis": {"analyzer": {"default": {"type": "german"}}}}
    file = write_csv(tmp_path / "f.csv", "id,question,answer", [("1", "Wo sind die Häuser?", "Da")])
    assert index(file, "--mapping", write_mapping(tmp_path, settings=settings)).status == 0
    assert engine.ids(name, build_match_body("Haus")) == ["1"]
    (actual,) = engine("GET", f"/{name}/_settings").json().values()
    assert actual["settings"]["index"]["number_of_replicas"] == "0"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"mappings": {"_source": {"excludes": "answer"}}}, 3, "_source.excludes"),
        ({"properties": {}}, 3, "unknown field `properties`"),
        ({"mappings": {"properties": {"answer": {"analyzer": "klingon"}}}}, 4, "klingon"),
        ({"mappings": {"properties": {"category": {"type": "date"}}}}, 3, "faq.csv, row 2"),
    ],
)
def test_a_bad_mapping_is_named_and_leaves_nothing(
    engine, index, name, tmp_path, body, status, cause
):
    assert index(SAMPLE, "--mapping", write_mapping(tmp_path, **body)).assert_failure(status, cause)
    assert engine("GET", f"/{name}*").json() == {}
