"""`esrerank learn`: the searches that have no good answer."""

import pytest

JOBS = ["are you hiring", "do you have job openings", "any jobs available", "are you hiring staff"]


@pytest.fixture
def find_gaps(run_learn):
    return lambda: {gap["question"]: gap for gap in run_learn("--json").json()["gaps"]}


def test_gaps_are_clustered_with_the_most_frequent_first(log, find_gaps):
    for text in ["what is the weather in Paris"] * 3 + JOBS + ["Are you  hiring?", "🙂"]:
        log.add_search(text)
    jobs, weather, unreadable = find_gaps().values()
    assert (jobs["searches"], jobs["wordings"], len(jobs["examples"])) == (5, 4, 3)
    assert (weather["question"], weather["searches"]) == ("what is the weather in Paris", 3)
    assert weather["nearest_question"]
    assert (unreadable["question"], unreadable["nearest_id"]) == ("🙂", None)


def test_answered_or_learned_query_is_not_a_gap(log, find_gaps):
    log.add_search("KT-4410", ["warranty"], confidence=0.9)
    log.add_search("how can I reset the password")
    log.add_sessions("purple elephant", "invoice", *"abcde")
    log.add_search("are you hiring")
    assert list(find_gaps()) == ["are you hiring"]


def test_unclicked_query_is_a_gap_where_users_usually_click(log, find_gaps):
    log.add_search("how do I reset my router", ["password-reset"], confidence=0.85)
    assert find_gaps() == {}
    for n in range(200):
        log.add_search(text := f"refund for order {n}", ["refund", "invoice"], confidence=0.9)
        log.add_click(text, "refund", text)
    assert "how do I reset my router" in find_gaps()


def test_typing_paging_and_answer_count_as_one_question(log, find_gaps):
    text = "are you hiring"
    for length in range(1, len(text) + 1):
        log.add_search(text[:length].strip(), delay=0.4)
    log.add_search(text, delay=0, answer=True)
    log.add_search(text, delay=9, **{"from": 10})
    log.add_search("are you hiring staff")
    [gap] = find_gaps().values()
    assert (gap["searches"], gap["wordings"]) == (2, 2)


def test_terminal_output_has_no_control_characters(log, run_learn):
    log.add_search("are you \x1b[2J hiring")
    assert "are you [2J hiring" in run_learn().out


@pytest.mark.parametrize(
    ("texts", "delay"),
    [
        (["how do I", "how do I apply for a job"], 11),
        (["how do I apply", "how do I apply for a job"], 11),
        (["how do I", "how do I app", "how do I apply for a job"], 120),
        (["how do I apply for a job", "how do I apply for", "how do I apply", "how d"], 11),
    ],
    ids=["pause", "pause after a content word", "long pauses", "slow erasing"],
)
def test_prefixes_of_a_question_are_not_gaps(log, run_learn, texts, delay):
    for text in texts:
        log.add_search(text, delay=delay)
    summary = run_learn("--json").json()
    [gap] = summary["gaps"]
    assert (gap["question"], gap["searches"]) == ("how do I apply for a job", 1)
    assert (summary["questions"], summary["searches"]) == (1, len(texts))


def test_suggestion_is_a_gap_unless_a_hit_was_clicked(log, find_gaps):
    text, ids = "How do I reset my router?", ["password-reset", "two-factor"]
    log.add_search(text, ids, confidence=0.9, verdict="suggestion")
    assert list(find_gaps()) == [text]
    log.add_click(text, "two-factor", "a")
    assert find_gaps() == {}


def test_terminal_output_says_that_a_suggestion_counts_half(log, run_learn):
    for _ in range(2):
        log.add_search("are you hiring")
    assert "counts half" not in run_learn().out
    for _ in range(3):
        log.add_search("How do I reset my router?", ["password-reset"], verdict="suggestion")
    output = run_learn().out
    assert output.index("counts half") < output.index("hiring") < output.index("router")
