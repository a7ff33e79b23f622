"""`esrerank learn`: which paraphrases it mines, and from which input."""

import gzip
import json
import random
import subprocess
import sys

import pytest

from esrerank.training.learning.logs import read_events

from ..support.files import SAMPLE, write_csv
from ..support.http import build_match_body
from ..support.running import run_app_server

RELATED_QUERY = "can I get my money back"  # the model ranks `refund` first
UNRELATED_QUERY = "purple elephant"  # unrelated to every entry
SESSIONS = [f"s{n}" for n in range(50)]


def test_likely_paraphrase_needs_one_session_and_unlikely_one_needs_several(log, learn_paraphrases):
    log.add_sessions(RELATED_QUERY, "refund", "a")
    log.add_sessions(UNRELATED_QUERY, "invoice", "a", "b")
    assert learn_paraphrases() == {RELATED_QUERY: "refund"}
    log.add_sessions(UNRELATED_QUERY, "invoice", "c", "d", "e")
    assert learn_paraphrases() == {RELATED_QUERY: "refund", UNRELATED_QUERY: "invoice"}


def test_indexed_file_changes_the_order_as_the_summary_predicts(
    engine, index, name, log, run_learn, output_file
):
    log.add_sessions(UNRELATED_QUERY, "invoice", *SESSIONS[:20])
    held_out = run_learn("--json").json()["held_out"]
    assert (held_out["clicks"], held_out["before"], held_out["after"]) == (20, 0, 1)
    assert index(SAMPLE, "--duplicates", output_file).status == 0
    with run_app_server(engine.url, name) as http:
        assert http.ids(name, build_match_body(UNRELATED_QUERY))[0] == "invoice"


@pytest.mark.parametrize("session", ["same", None])
def test_session_counts_once(log, learn_paraphrases, session):
    log.add_sessions(UNRELATED_QUERY, "invoice", *[session] * 50)
    assert learn_paraphrases() == {}


def test_last_click_of_a_session_is_its_vote(log, learn_paraphrases):
    log.add_sessions(RELATED_QUERY, "return-cost", "a")
    log.add_sessions(RELATED_QUERY, "refund", "a")
    assert learn_paraphrases() == {RELATED_QUERY: "refund"}


def test_fifty_sessions_outweigh_the_prior(log, learn_paraphrases):
    log.add_sessions(RELATED_QUERY, "refund", "lone")
    log.add_sessions(RELATED_QUERY.upper() + "?", "return-cost", *SESSIONS)
    assert list(learn_paraphrases().values()) == ["return-cost"]


def test_click_needs_its_own_search_that_showed_the_entry(log, run_learn):
    log.add_search(UNRELATED_QUERY, ["warranty", "bulk"])
    log.add_search("another text", ["invoice"])
    log.add_search(UNRELATED_QUERY, ["invoice"], index="another-index")
    for session in SESSIONS:
        log.add_click(UNRELATED_QUERY, "invoice", session)
        log.add_click(UNRELATED_QUERY, "warranty", f"other-{session}")
    summary = run_learn("--json").json()
    assert (summary["clicks"], summary["unmatched_clicks"], summary["rows"]) == (100, 50, 0)


def test_question_of_an_entry_is_not_learned_for_another(log, learn_paraphrases):
    log.add_sessions("how do I get a refund", "invoice", *SESSIONS)
    assert learn_paraphrases() == {}


def test_random_clicks_give_no_paraphrases(proxy, sample, log, run_learn):
    rng = random.Random(0)
    for hit in proxy.search(sample, {"size": 40})["hits"]["hits"]:
        for form in ("please help: {}", "{} thanks", "quick one, {}"):
            text = form.format(hit["_source"]["question"])
            ids = proxy.ids(sample, build_match_body(text))
            log.add_search(text, ids, confidence=0.9)
            log.add_click(text, rng.choice(ids[:3]), text)
    assert "look random" in run_learn().out
    assert run_learn("--json").json()["rows"] == 0


def test_rows_outlive_their_logs_and_a_second_run_is_idempotent(
    log, run_learn, learn_paraphrases, output_file
):
    log.add_sessions(UNRELATED_QUERY, "invoice", *SESSIONS[:5])
    assert learn_paraphrases() == {UNRELATED_QUERY: "invoice"}
    first = output_file.read_bytes()
    second_summary = run_learn("--json").json()
    assert (second_summary["new_rows"], second_summary["held_out"]["change"]["gain"]) == (0, 0)
    assert output_file.read_bytes() == first

    log.lines.clear()
    assert learn_paraphrases() == {UNRELATED_QUERY: "invoice"}
    log.add_sessions(RELATED_QUERY, "refund", "a")
    log.add_sessions(UNRELATED_QUERY, "voucher", *SESSIONS[:4])
    assert learn_paraphrases() == {UNRELATED_QUERY: "invoice", RELATED_QUERY: "refund"}
    log.add_sessions(UNRELATED_QUERY, "voucher", *SESSIONS[4:20])
    assert learn_paraphrases() == {UNRELATED_QUERY: "voucher", RELATED_QUERY: "refund"}


def test_indexed_paraphrase_is_not_evidence_for_itself(index, name, log, run_learn, tmp_path):
    index(
        SAMPLE,
        "--duplicates",
        write_csv(tmp_path / "old.csv", "question,id", [(UNRELATED_QUERY, "bulk")]),
    )
    log.index = name
    log.add_sessions(UNRELATED_QUERY, "bulk", "a")
    summary = run_learn("--json").json()
    assert (summary["rows"], summary["held_out"]["unlearnt"]) == (0, 0)


@pytest.mark.parametrize("previous_rows", [[], [("box came broken", "ship-damaged", 2)]])
def test_rows_that_lower_precision_are_not_written(
    log, run_learn, learn_paraphrases, output_file, previous_rows
):
    """A few sessions support a paraphrase that would capture a frequent, similar query."""
    write_csv(output_file, "question,id,sessions", previous_rows)
    log.add_sessions("money back please", "invoice", *SESSIONS[:8])
    # One session is held out whole, so nothing that is learned without it protects its searches.
    for ending in "1 2 3 4 5 6 7 8 9 now today soon".split():
        text = f"money back please {ending}"
        log.add_search(text, ["refund", "warranty"], confidence=0.9)
        log.add_click(text, "refund", "one")
    assert learn_paraphrases() == {text: entry for text, entry, _ in previous_rows}
    assert (
        "keeps its last 1 paraphrase" if previous_rows else "none was written"
    ) in run_learn().out


def test_empty_file_can_be_indexed(index, log, learn_paraphrases, output_file):
    log.add_search("anything")
    assert learn_paraphrases() == {}
    assert index(SAMPLE, "--duplicates", output_file).status == 0


def test_table_of_clicks_is_read(run_learn, learn_paraphrases, tmp_path):
    rows = [(RELATED_QUERY, "refund", "a"), ("do you sell kayaks", "", "a")]
    rows += [(UNRELATED_QUERY, "invoice", session) for session in SESSIONS[:5]]
    files = [write_csv(tmp_path / "clicks.csv", "Query,ID,Session", rows)]
    assert learn_paraphrases(files=files) == {RELATED_QUERY: "refund", UNRELATED_QUERY: "invoice"}
    assert run_learn("--json", files=files).json()["gaps"][0]["question"] == "do you sell kayaks"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"Jan 01 10:00:00 host esrerank[7]: {line}",
        lambda line: f"proxy-1  | {line}".replace("\n", "\r\n"),
        lambda line: json.dumps({"log": line, "stream": "stderr", "time": "2026-01-01T00:00:00Z"}),
        lambda line: json.dumps({"MESSAGE": line.strip(), "_PID": "7"}),
    ],
    ids=["journald", "compose", "docker json-file", "journald json"],
)
def test_wrapped_rotated_and_mixed_logs_are_read(log, learn_paraphrases, tmp_path, wrap):
    log.add_sessions(RELATED_QUERY, "refund", "a")
    search, click = (wrap(line).encode() for line in log.lines)
    noise = b'\nTraceback {\n\xff\xfe{"\xff"}\n{"message": 3}\n{"message": "request", "searc\n'
    (tmp_path / "proxy.log.2.gz").write_bytes(gzip.compress(noise + search))
    log.path.write_bytes(noise + click + noise)
    assert learn_paraphrases(files=[log.path, tmp_path / "proxy.log.2.gz"]) == {
        RELATED_QUERY: "refund"
    }


def test_table_rows_without_a_query_are_skipped(learn_paraphrases, tmp_path):
    rows = [("", "invoice", "a"), (RELATED_QUERY, "refund", "a"), ("", "", "b")]
    files = [write_csv(tmp_path / "clicks.csv", "query,id,session", rows)]
    assert learn_paraphrases(files=files) == {RELATED_QUERY: "refund"}


def test_retyped_numbers_are_read_and_damaged_lines_are_reported(log, caplog):
    log.add_search(RELATED_QUERY, confidence="0.25", **{"from": 0.0})
    log.lines += [log.lines[0][:-20] + "\n", "Another program's line\n"]
    (search,) = read_events(log.save(), log.index)
    assert (search.confidence, search.start) == (0.25, 0)
    assert "skipped 1 of the proxy's lines" in caplog.text


def test_formula_is_escaped_and_round_trips(log, run_learn, learn_paraphrases):
    log.add_sessions('=HYPERLINK("x","refund")', "refund", *SESSIONS[:5])
    assert learn_paraphrases() == {"""'=HYPERLINK("x","refund")""": "refund"}
    assert [run_learn("--json").json()[count] for count in ("rows", "new_rows")] == [1, 0]


def test_bad_input_is_reported(log, run_learn, output_file, tmp_path):
    log.add_search(RELATED_QUERY, index="another-index")
    assert run_learn().assert_failure(3, "no search of", "--log-queries")
    assert run_learn(files=[tmp_path / "none.log"]).assert_failure(3, "none.log", "No such file")
    assert run_learn(files=[SAMPLE]).assert_failure(3, "faq.csv", "query, id and session")
    table = write_csv(tmp_path / "clicks", "Time,Query,ID", [("9:00", RELATED_QUERY, "refund")])
    assert run_learn(files=[table]).assert_failure(3, "is a table", ".csv")
    assert run_learn(files=[output_file]).assert_failure(3, "named twice")
    assert not output_file.exists()


def test_learn_imports_no_training_library():
    program = "import sys, esrerank.training.learning.output; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"tensorflow", "keras", "torch"} & set(loaded)


@pytest.mark.parametrize(
    ("ids", "session_count", "search_count"),
    [
        (["ship-weekend"], 20, 20),
        (["ship-weekend", "bulk"], 1, 1),
        (["ship-weekend", "bulk"], 5, 20),
    ],
    ids=["only hit", "one curious visitor", "a minority of visitors"],
)
def test_click_on_the_closest_entry_is_not_evidence(
    log, run_learn, ids, session_count, search_count
):
    for _ in range(search_count):
        log.add_search("are you hiring", ids, confidence=0.07)
    for session in SESSIONS[:session_count]:
        log.add_click("are you hiring", "ship-weekend", session)
    summary = run_learn("--json").json()
    assert (summary["rows"], summary["gaps"][0]["question"]) == (0, "are you hiring")


@pytest.mark.parametrize(
    ("text", "entry_id", "logged", "threshold", "is_learned"),
    [
        ("the package came broken", "ship-damaged", {"confidence": 0.95}, 0.9, True),
        ("the package came broken", "ship-damaged", {"confidence": 0.95}, 1, False),
        ("how can I reset my password", "password-reset", {"verdict": "suggestion"}, 0.5, True),
        ("how can I reset my password", "password-reset", {"verdict": "suggestion"}, 1, False),
    ],
    ids=["logged answer", "logged guess", "current answer", "current guess"],
)
def test_threshold_decides_whether_a_first_hit_is_a_guess(
    log, learn_paraphrases, text, entry_id, logged, threshold, is_learned
):
    for session in SESSIONS[:2]:  # a guess needs three
        log.add_search(text, [entry_id, "bulk"], **logged)
        log.add_click(text, entry_id, session)
    assert learn_paraphrases("--threshold", threshold) == ({text: entry_id} if is_learned else {})


def test_closest_entry_is_learned_if_most_visitors_choose_it(log, learn_paraphrases):
    for session in SESSIONS[:4]:
        log.add_search("the package came broken", ["ship-damaged", "bulk"], confidence=0.17)
        log.add_click("the package came broken", "ship-damaged", session)
    assert learn_paraphrases() == {"the package came broken": "ship-damaged"}


@pytest.mark.parametrize(
    ("text", "entry_id"),
    [("is there an iphone app", "two-factor"), ("How do I reset my router?", "password-reset")],
)
def test_one_click_on_a_suggestion_is_not_evidence(log, learn_paraphrases, text, entry_id):
    log.add_search(text, [entry_id, "bulk"], confidence=0.6, verdict="suggestion")
    log.add_click(text, entry_id, "a")
    assert learn_paraphrases() == {}
