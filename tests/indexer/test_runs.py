"""Repeated index runs: change detection, locking, rollback and engine failures."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote, urlsplit

import pytest

from esrerank.indexer import bulk, generations, index_rows
from esrerank.local.processes import find_free_port, run_child_process

from ..support.files import write_csv
from ..support.http import (
    RecordedRequest,
    encode_ndjson,
    forward_as_elasticsearch,
    make_error_response,
)
from ..support.running import ESRERANK, make_other_model, run_command


@pytest.fixture
def start_paused_run(recording_proxy, name):
    """Start a run in a subprocess, which blocks at the request `pause_at` until `.resume`."""

    def start_run(path, pause_at="_bulk"):
        arrived, resume = threading.Event(), threading.Event()

        def pause_request(call):
            if pause_at in call.target:
                arrived.set()
                resume.wait(60)
            return call.forward()

        recording_proxy.handle = pause_request
        command = [*ESRERANK, "index", path, "--index", name, "--url", recording_proxy.url]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        paused_runs.append((process, resume))
        process.resume = resume
        assert arrived.wait(60)
        return process

    paused_runs = []
    yield start_run
    for process, resume in paused_runs:
        resume.set()
        process.kill()
        process.wait()


def list_write_targets(calls):
    return [call.target for call in calls if call.method != "GET" and "_count" not in call.target]


def intercept_bulk(recording_proxy, handle_request):
    recording_proxy.handle = lambda call: (
        handle_request(call) if "_bulk" in call.target else call.forward()
    )


def test_the_index_follows_the_file_and_two_generations_are_kept(
    index, write_faq, get_live_ids, list_indices
):
    for letters in ("ABC", "AB", "ABD"):
        assert index(write_faq(letters)).status == 0
        assert get_live_ids() == letters
    assert len(list_indices()) == 2


def test_a_dry_run_writes_nothing_and_an_unchanged_run_only_its_time(
    index, write_faq, recording_proxy
):
    def get_outcome(*arguments):
        return index(*arguments, "--json", url=recording_proxy.url).json()["outcome"]

    index(write_faq("ABC"))
    assert get_outcome(write_faq("AB"), "--dry-run") == "would build"
    assert (
        get_outcome(write_faq("CBA"), "--dry-run"),
        list_write_targets(recording_proxy.calls),
    ) == ("unchanged", [])
    assert get_outcome(write_faq("CBA")) == "unchanged"
    assert [target.rpartition("/")[2] for target in list_write_targets(recording_proxy.calls)] == [
        "_mapping"
    ]


def test_an_unchanged_run_leaves_a_read_only_index_alone(engine, index, name, write_faq):
    index(write_faq("AB"))
    engine("PUT", f"/{name}/_settings", {"blocks.read_only": True})
    result = index(write_faq("AB"), "--json")
    engine("PUT", f"/{name}/_settings", {"blocks.read_only": False})
    assert result.json()["outcome"] == "unchanged"


def test_a_dry_run_shows_the_first_entries_and_needs_no_engine(recording_proxy, index, tmp_path):
    rows = [(n, f"Why {n}?", "Line one.\nLine \x1b[2Jtwo.", "Billing") for n in range(9)]
    faq = write_csv(tmp_path / "faq.csv", "id,question,answer,section", rows)
    result = index(faq, "--dry-run", url=f"http://127.0.0.1:{find_free_port()}")
    first, *_, last = blocks = result.out.split("\n\n")
    assert first.splitlines() == [
        "id          0",
        "question    Why 0?",
        "answer      Line one. Line [2Jtwo.",
        "section     Billing",
    ]
    assert (result.status, len(blocks), "cannot reach" in result.err) == (0, 6, True)
    assert "not compared, 9 entries" in last
    unnamed = run_command("index", faq, "--dry-run", "--json", "--url", recording_proxy.url).json()
    assert (unnamed["first_entries"][0]["answer"], recording_proxy.calls) == (rows[0][2], [])
    assert run_command("index", faq, "--url", recording_proxy.url).status == 2


def test_split_never_keeps_a_page_whole(index, tmp_path):
    questions = "".join(
        f"<h2>How do I {verb}?</h2><p>Like so.</p>" for verb in ("pay", "go", "ask")
    )
    (page := tmp_path / "faq.html").write_text(f"<title>FAQ</title>{questions}")
    assert index(page, "--dry-run", "--json").json()["entries"] == 3
    assert index(page, "--dry-run", "--json", "--split", "never").json()["entries"] == 1


def test_a_new_answer_model_or_mapping_or_a_lost_document_rebuilds(
    engine, index, name, write_faq, tmp_path
):
    (tmp_path / "mapping.json").write_text('{"settings": {"number_of_replicas": 0}}')
    arguments = [write_faq("ABC")]
    index(*arguments)
    for change in (
        lambda: write_faq("ABC", "Another answer."),
        lambda: arguments.extend(["--model", make_other_model(tmp_path / "other")]),
        lambda: arguments.extend(["--mapping", tmp_path / "mapping.json"]),
        lambda: engine("DELETE", f"/{name}/_doc/A?refresh"),
    ):
        change()
        assert index(*arguments, "--json").json()["outcome"] == "built"


def test_rollback_undoes_a_run_and_then_redoes_it(engine, index, name, write_faq, get_live_ids):
    def run_rollback():
        return run_command("rollback", "--index", name, "--url", engine.url)

    index(write_faq("ABC"))
    assert run_rollback().assert_failure(5, "no previous index")
    index(write_faq("AB"))
    assert (run_rollback().status, get_live_ids()) == (0, "ABC")
    assert (run_rollback().status, get_live_ids()) == (0, "AB")


def test_a_closed_index_never_goes_live_and_is_replaced_if_it_is(
    engine, index, name, write_faq, get_live_ids
):
    index(write_faq("ABC"))
    index(write_faq("AB"))
    engine("POST", f"/{name}-esrerank-previous/_close")
    assert run_command("rollback", "--index", name, "--url", engine.url).assert_failure(5, "closed")
    engine("POST", f"/{name}/_close")
    assert (index(write_faq("AB")).status, get_live_ids()) == (0, "AB")


def test_alias_swap_works_without_must_exist_support(
    recording_proxy, index, write_faq, get_live_ids
):
    unknown = make_error_response(400, "[1:89] [remove] unknown field [must_exist]")
    recording_proxy.handle = lambda call: unknown if b"must_exist" in call.body else call.forward()
    for letters in ("AB", "CD"):
        assert (index(write_faq(letters), url=recording_proxy.url).status, get_live_ids()) == (
            0,
            letters,
        )


def test_an_empty_or_shrunken_file_changes_nothing_unless_forced(index, write_faq, get_live_ids):
    index(write_faq("ABCDE"))
    assert index(write_faq("")).assert_failure(5, "empty.csv has no rows")
    assert index(write_faq("ABCDE"), write_faq("")).assert_failure(5, "empty.csv has no rows")
    assert index(write_faq("AB")).assert_failure(5, "entries would shrink from 5 to 2")
    assert index(write_faq("ABCDE", answer="")).assert_failure(
        5, "answers would shrink from 5 to 0"
    )
    assert get_live_ids() == "ABCDE"
    assert (index(write_faq("AB"), "--force").status, get_live_ids()) == (0, "AB")
    assert (index(write_faq(""), "--force").status, get_live_ids()) == (0, "")


def test_shrunken_duplicates_change_nothing(index, write_faq, tmp_path):
    def write_duplicates(count):
        return write_csv(tmp_path / "d.csv", "question,id", [(f"A{n}", "A") for n in range(count)])

    index(write_faq("A"), "--duplicates", write_duplicates(9))
    assert index(write_faq("A"), "--duplicates", write_duplicates(2)).assert_failure(
        5, "duplicates would shrink"
    )


def test_an_emptied_duplicates_file_is_noticed_beside_the_faqs_own_paraphrases(index, tmp_path):
    faq = write_csv(tmp_path / "f.csv", "id,question,answer", [("A", q, "a") for q in "QRST"])
    arguments = faq, "--duplicates", write_csv(tmp_path / "d.csv", "question,id", [])
    assert index(*arguments).status == 0  # as on the first night of `learn`
    write_csv(arguments[-1], "question,id", [("U", "A")])
    assert index(*arguments, "--json").json()["private_duplicates"] == 1
    write_csv(arguments[-1], "question,id", [])
    assert index(*arguments).assert_failure(5, "private duplicates would shrink from 1 to 0")


def test_an_id_of_513_bytes_is_named_with_its_row(index, list_indices, tmp_path):
    rows = [("1", "Q", "A"), ("x" * 513, "R", "B")]
    bad = write_csv(tmp_path / "f.csv", "id,question,answer", rows)
    assert index(bad).assert_failure(3, "f.csv, row 3", "512 bytes")
    assert list_indices() == []


def test_a_real_index_or_a_users_alias_with_the_name_is_refused(
    engine, index, name, write_faq, load, get_live_ids
):
    load([{"question": "theirs"}])
    assert index(write_faq("A"), "--force").assert_failure(5, "did not make")
    assert get_live_ids() == "0"
    engine("PUT", f"/{name}-theirs")
    moves = [{"remove_index": {"index": name}}, {"add": {"index": f"{name}-theirs", "alias": name}}]
    engine("POST", "/_aliases", {"actions": moves})
    assert index(write_faq("A")).assert_failure(5, f"an alias of {name}-theirs")


def test_what_users_made_or_use_is_never_deleted(engine, index, name, write_faq, list_indices):
    index(write_faq("AB"))
    (first,) = list_indices()
    copy = f"{name}-esrerank-20200101-000000-abcdef"
    meta = engine("GET", f"/{first}/_mapping").json()[first]["mappings"]["_meta"]
    engine("PUT", f"/{copy}", {"mappings": {"_meta": meta}})
    engine("PUT", f"/{first}/_alias/{name}-kept")
    for letters in ("AC", "AD", "AE"):
        index(write_faq(letters))
    assert {first, copy} < set(list_indices())
    assert len(list_indices()) == 4


def test_a_filter_on_the_alias_moves_with_it(
    engine, index, name, write_faq, get_live_ids, list_indices
):
    index(write_faq("AB"))
    engine(
        "PUT", f"/{list_indices()[0]}/_alias/{name}", {"filter": {"ids": {"values": ["A", "C"]}}}
    )
    index(write_faq("ABC"))
    assert get_live_ids() == "AC"


def test_the_next_run_cleans_up_after_sigkill(
    index, write_faq, get_live_ids, list_indices, start_paused_run, monkeypatch
):
    monkeypatch.setattr(generations, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    index(write_faq("AB"))
    start_paused_run(write_faq("CD")).kill()
    assert (get_live_ids(), len(list_indices())) == ("AB", 2)
    assert index(write_faq("CD")).status == 0
    assert (get_live_ids(), len(list_indices())) == ("CD", 2)


def test_a_connection_failure_at_any_request_is_recoverable(
    recording_proxy, index, write_faq, get_live_ids, list_indices, monkeypatch
):
    monkeypatch.setattr(generations, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    index(write_faq("AB"))
    index(write_faq("AC"), url=recording_proxy.url)
    for survived in range(len(recording_proxy.calls)):
        old, new = get_live_ids(), "A" + chr(ord("a") + survived)
        recording_proxy.calls.clear()
        recording_proxy.handle = lambda call, n=survived: (
            call.forward() if len(recording_proxy.calls) <= n else None
        )
        index(write_faq(new), url=recording_proxy.url)
        assert get_live_ids() in (old, new)
        assert (index(write_faq(new)).status, get_live_ids(), len(list_indices())) == (0, new, 2)


def test_sigterm_leaves_nothing_behind(
    index, write_faq, get_live_ids, list_indices, start_paused_run
):
    index(write_faq("AB"))
    process = start_paused_run(write_faq("CD"))
    process.terminate()
    process.resume.set()
    assert (process.wait(60), get_live_ids(), len(list_indices())) == (130, "AB", 1)


def test_a_second_run_waits_or_refuses(
    engine, index, name, write_faq, get_live_ids, list_indices, start_paused_run
):
    first = start_paused_run(write_faq("AB"))
    assert index(write_faq("CD"), "--wait", 0).assert_failure(6, "another run")
    with run_child_process(
        [*ESRERANK, "index", write_faq("CD"), "--index", name, "--url", engine.url]
    ) as second:
        first.resume.set()
        assert (first.wait(60), second.wait(60)) == (0, 0)
    assert (get_live_ids(), len(list_indices())) == ("CD", 2)


def test_simultaneous_runs_are_serialized(
    recording_proxy, name, write_faq, get_live_ids, list_indices
):
    barrier = threading.Barrier(2, timeout=60)

    def synchronize_creations(call):
        creations = [c for c in recording_proxy.calls if b"is_write_index" in c.body]
        if call in creations[:2]:
            barrier.wait()
        return call.forward()

    recording_proxy.handle = synchronize_creations
    command = [*ESRERANK, "index", "--index", name, "--url", recording_proxy.url]
    with (
        run_child_process([*command, write_faq("AB")]) as one,
        run_child_process([*command, write_faq("CD")]) as other,
    ):
        assert (one.wait(60), other.wait(60)) == (0, 0)
    assert get_live_ids() in ("AB", "CD")
    assert len(list_indices()) in (1, 2)  # the one that started first gives way if it goes second


def test_a_run_whose_heartbeat_timed_out_is_superseded(
    index, write_faq, get_live_ids, list_indices, start_paused_run, monkeypatch
):
    monkeypatch.setattr(generations, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    paused = start_paused_run(write_faq("AB"))
    paused.send_signal(signal.SIGSTOP)
    assert index(write_faq("CD")).status == 0
    paused.resume.set()
    paused.send_signal(signal.SIGCONT)
    assert (paused.wait(60), get_live_ids(), len(list_indices())) == (0, "CD", 1)


def test_a_paused_run_does_not_put_its_older_file_over_a_newer_build(
    index, write_faq, get_live_ids, start_paused_run
):
    paused = start_paused_run(write_faq("AB"), pause_at="-esrerank-")
    assert index(write_faq("CD")).status == 0
    paused.resume.set()
    assert (paused.wait(60), get_live_ids()) == (0, "CD")


def test_a_paused_run_reads_a_file_again_that_was_put_back_meanwhile(
    index, write_faq, get_live_ids, start_paused_run, tmp_path
):
    faq = tmp_path / "faq.csv"
    index(write_faq("AB").replace(faq))
    paused = start_paused_run(write_faq("CD").replace(faq), pause_at="-esrerank-")
    assert index(write_faq("AB").replace(faq), "--json").json()["outcome"] == "unchanged"
    paused.resume.set()
    assert (paused.wait(60), get_live_ids()) == (0, "AB")


@pytest.mark.parametrize(
    "pause_at", ["-esrerank-", "_settings"]
)  # before or after it sees the index
def test_a_later_run_that_changes_nothing_supersedes_a_paused_one(
    index, write_faq, get_live_ids, start_paused_run, pause_at
):
    index(write_faq("AB"))
    paused = start_paused_run(write_faq("CD"), pause_at=pause_at)
    assert index(write_faq("AB"), "--json").json()["outcome"] == "unchanged"
    paused.resume.set()
    assert (paused.wait(60), get_live_ids()) == (0, "AB")


def test_a_run_that_changes_nothing_notices_an_earlier_one_that_went_live_meanwhile(
    engine, index, name, write_faq, get_live_ids, start_paused_run
):
    index(write_faq("AB"))
    later = []

    def iter_earlier_rows():
        later.append(start_paused_run(write_faq("AB"), pause_at="_mapping"))
        yield from ({"id": letter, "question": "Q", "answer": "A"} for letter in "CD")

    assert index_rows(iter_earlier_rows(), name, url=engine.url).outcome == "built"
    later[0].resume.set()
    assert (later[0].wait(60), get_live_ids()) == (0, "AB")


def test_a_file_that_was_still_being_written_is_read_again(
    recording_proxy, index, write_faq, get_live_ids, list_indices
):
    faq, complete_content = write_faq("ABC"), write_faq("ABCD").read_bytes()
    intercept_bulk(
        recording_proxy,
        lambda c: (
            (faq.read_bytes() == complete_content or faq.write_bytes(complete_content))
            and c.forward()
        ),
    )
    assert (index(faq, url=recording_proxy.url).status, get_live_ids(), len(list_indices())) == (
        0,
        "ABCD",
        1,
    )


def test_a_run_ends_though_its_file_keeps_changing(recording_proxy, index, write_faq, get_live_ids):
    faq, versions = write_faq("A"), iter("BCDEFG")
    intercept_bulk(
        recording_proxy, lambda call: write_faq(next(versions)).replace(faq) and call.forward()
    )
    assert (index(faq, url=recording_proxy.url).status, get_live_ids()) == (0, "C")


def test_concurrent_runs_succeed_and_the_latest_rows_go_live(
    engine, name, get_live_ids, list_indices
):
    def run_once(letter, has_started):
        def iter_rows():
            has_started.set()
            yield {"id": letter, "question": "Q"}

        return index_rows(iter_rows(), name, url=engine.url).outcome

    runs = []
    with ThreadPoolExecutor(6) as pool:
        for letter in "ABCDEFGHIJKLMNOPQRST":
            runs.append(pool.submit(run_once, letter, has_started := threading.Event()))
            assert has_started.wait(60)
    assert {run.result() for run in runs} <= {"built", "superseded"}
    assert (get_live_ids(), len(list_indices())) == ("T", 2)


def test_a_404_while_listing_indices_is_retried(recording_proxy, index, write_faq, get_live_ids):
    pending_faults = [make_error_response(404, "no such index")]
    recording_proxy.handle = lambda call: pending_faults.pop() if pending_faults else call.forward()
    assert (index(write_faq("AB"), url=recording_proxy.url).status, get_live_ids()) == (0, "AB")


def test_a_failed_swap_exits_non_zero_and_the_rerun_swaps(
    recording_proxy, index, write_faq, get_live_ids, list_indices
):
    index(write_faq("AB"))
    pending_faults = [make_error_response(503)]
    recording_proxy.handle = lambda c: (
        pending_faults.pop() if "_aliases" in c.target and pending_faults else c.forward()
    )
    assert index(write_faq("CD"), url=recording_proxy.url).assert_failure(4, "503")
    assert (get_live_ids(), len(list_indices())) == ("AB", 1)
    assert (index(write_faq("CD"), url=recording_proxy.url).status, get_live_ids()) == (0, "CD")


def test_a_swap_whose_response_is_lost_stays_live(recording_proxy, index, write_faq, get_live_ids):
    recording_proxy.handle = lambda c: (
        c.forward() and None if "_aliases" in c.target else c.forward()
    )
    assert index(write_faq("AB"), url=recording_proxy.url).status == 4
    assert get_live_ids() == "AB"


def test_an_items_429_is_retried_and_its_400_is_named(
    recording_proxy, index, write_faq, get_live_ids
):
    def respond_with_statuses(*statuses):
        def handle_request(call):
            intercept_bulk(recording_proxy, RecordedRequest.forward)
            lines = call.body.splitlines(keepends=True)
            call.body = b"".join(lines[:2])
            call.forward()
            items = [
                {"index": json.loads(line)["index"] | {"status": status, "error": {"reason": "no"}}}
                for line, status in zip(lines[::2], statuses, strict=True)
            ]
            return 200, {"Content-Type": "application/json"}, encode_ndjson({"items": items})

        intercept_bulk(recording_proxy, handle_request)

    respond_with_statuses(201, 429, 429)
    assert (index(write_faq("ABC"), url=recording_proxy.url).status, get_live_ids()) == (0, "ABC")
    respond_with_statuses(201, 429, 400)
    assert index(write_faq("DEF"), url=recording_proxy.url).assert_failure(
        3, "DEF.csv, row 4", "400: no"
    )
    assert get_live_ids() == "ABC"


@pytest.mark.parametrize(
    "handle_request", [lambda c: make_error_response(429), lambda c: c.forward() and None]
)
def test_a_busy_engine_or_a_dropped_connection_is_retried(
    recording_proxy, index, write_faq, get_live_ids, handle_request
):
    pending_faults = [handle_request, handle_request]
    intercept_bulk(
        recording_proxy,
        lambda call: (pending_faults.pop() if pending_faults else RecordedRequest.forward)(call),
    )
    assert (index(write_faq("ABC"), url=recording_proxy.url).status, get_live_ids()) == (0, "ABC")


def test_an_engine_that_stays_busy_ends_the_run(
    recording_proxy, index, write_faq, list_indices, monkeypatch
):
    monkeypatch.setitem(bulk.RETRY_OPTIONS, "max_backoff", 0)
    intercept_bulk(recording_proxy, lambda call: make_error_response(429, "disk full"))
    assert index(write_faq("ABC"), url=recording_proxy.url).assert_failure(4, "429: disk full")
    assert list_indices() == []


def test_chunks_shrink_on_413_until_one_row_is_too_large(
    recording_proxy, index, write_faq, get_live_ids
):
    intercept_bulk(
        recording_proxy, lambda call: (413, {}, b"") if len(call.body) > 1500 else call.forward()
    )
    assert (index(write_faq("ABCDEFGH"), url=recording_proxy.url).status, get_live_ids()) == (
        0,
        "ABCDEFGH",
    )
    long = write_faq("X", "long " * 500)
    assert index(write_faq("ABCDEFGH"), long, url=recording_proxy.url).assert_failure(
        3, "X.csv, row 2", "too large"
    )


def test_documents_that_silently_go_missing_stop_the_swap(
    recording_proxy, index, write_faq, list_indices
):
    def drop_documents(call):
        call.body = b"".join(call.body.splitlines(keepends=True)[:2] * 3)
        return call.forward()

    intercept_bulk(recording_proxy, drop_documents)
    assert index(write_faq("ABC"), url=recording_proxy.url).assert_failure(
        4, "has 1 documents, and should have 3"
    )
    assert list_indices() == []


def test_index_uses_credentials_and_a_custom_ca(secure, index, write_faq, monkeypatch):
    accepted = ("ApiKey abc", "Basic bWU6aHVudGVyMg==")
    secure.handle = lambda c: (
        forward_as_elasticsearch(c)
        if c.headers.get("authorization") in accepted
        else make_error_response(401)
    )
    assert index(write_faq("A"), url=secure.url).assert_failure(4, "certificate")
    monkeypatch.setenv("ESRERANK_CA_CERT", str(secure.ca))
    assert index(write_faq("A"), url=secure.url).assert_failure(4, "ESRERANK_API_KEY")
    assert index(write_faq("A"), url=secure.url.replace("//", "//me:hunter2@")).status == 0
    monkeypatch.setenv("ESRERANK_API_KEY", "abc")
    assert index(write_faq("B"), url=secure.url).status == 0


def test_every_request_names_only_the_aliases_own_indices(
    recording_proxy, index, name, write_faq, run_status, tmp_path
):
    """OpenSearch's security plugin requires rights on `*` for a request that names no index."""
    url = recording_proxy.url
    duplicates = write_csv(tmp_path / "d.csv", "question,id", [("my letter", "A")])
    for letters in ("AB", "AC", "AD", "AD"):
        assert index(write_faq(letters), "--duplicates", duplicates, url=url).status == 0
    assert run_command("rollback", "--index", name, "--url", url).status == 0
    assert run_status(url=url).status == 0
    index_names = set()
    for call in recording_proxy.calls:
        path = unquote(urlsplit(call.target).path).removeprefix("/_cluster/health")
        if path == "/_aliases":
            targets = [
                each for action in json.loads(call.body)["actions"] for each in action.values()
            ]
            index_names.update(target[key] for target in targets for key in ("index", "alias"))
        elif path != "/":
            index_names.update(path.split("/")[1].split(","))
    assert {each for each in index_names if not each.startswith(f"{name}-esrerank-")} == {name}
