"""How rows become entries."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from esrerank.errors import InputError
from esrerank.indexer.corpus import build_corpus
from esrerank.indexer.entry_keys import EntryResolver
from esrerank.indexer.readers import Row


def make_rows(*cells):
    return [Row(f"row {n}", *row) for n, row in enumerate(cells, 2)]


def build_entries(main, duplicates=()):
    with build_corpus(make_rows(*main), make_rows(*duplicates)) as corpus:
        return {
            entry.id: (entry.question, entry.answer, entry.paraphrases) for entry in corpus
        }, corpus.skipped_links


def test_rows_that_share_an_id_are_paraphrases_of_the_first_with_an_answer():
    actual = build_entries([("A2", "", "1"), ("B", "b", "2"), ("A", "a", "1"), ("A3", "a", "1")])
    assert actual == ({"1": ("A", "a", ["A2", "A3"]), "2": ("B", "b", [])}, 0)


def test_every_conflict_is_named_with_both_rows():
    with pytest.raises(InputError) as error:
        build_entries([("A", "a", "1"), ("B", "b", "1"), ("C", "c", "é" * 256 + "x")])
    assert str(error.value) == (
        "row 3: the id '1' has a different answer in row 2; row 4: the id is longer than 512 bytes"
    )


def test_generated_ids_do_not_depend_on_answers_or_other_rows():
    before, _ = build_entries([("A?", "a"), ("B?", "b")])
    after, _ = build_entries([("C?", "c"), ("B?", "new"), ("a", "a")])
    assert before.keys() < after.keys()


def test_without_ids_one_question_may_have_two_answers():
    actual, _ = build_entries([("Price?", "1"), ("Price?", "2"), ("Price?", "1"), ("Price?", "2")])
    assert [answer for _, answer, _ in actual.values()] == ["1", "2"]


def test_duplicates_name_their_entry_by_id_or_question_and_missing_ones_are_counted():
    actual, skipped = build_entries(
        [("A", "a", "1"), ("Lost card?", "b")],
        [("A2", "", "1"), ("B2", "", "lost card"), ("C2", "", "404"), ("D2", "", "")],
    )
    assert ([paraphrases for *_, paraphrases in actual.values()], skipped) == ([["A2"], ["B2"]], 2)


def test_a_chain_of_links_folds_into_its_root():
    actual = build_entries(
        [("A", "a", "1", "2"), ("B", "", "2", "3"), ("C", "", "3"), ("D", "d", "4", "9")]
    )
    assert actual == ({"3": ("C", "a", ["A", "B"]), "4": ("D", "d", [])}, 1)


def test_a_tickets_id_that_is_also_an_entrys_folds_nothing():
    actual, _ = build_entries([("A", "a", "1"), ("B", "b", "2")], [("A2", "", "2", "1")])
    assert actual == {"1": ("A", "a", ["A2"]), "2": ("B", "b", [])}


def test_a_paraphrase_of_two_entries_does_not_merge_them():
    actual, _ = build_entries(
        [("A", "a", "1"), ("B", "b", "2"), ("X", "", "", "1"), ("X", "", "", "2")]
    )
    assert actual == {"1": ("A", "a", ["X"]), "2": ("B", "b", ["X"])}


def test_a_paraphrase_stays_with_the_entries_that_most_rows_name():
    faq = [("A", "a", "1"), ("B", "b", "2"), ("C", "c", "3"), ("Card", "", "3")]
    clicks = [("card", "", "2"), *[("card", "", "1"), ("Card?", "", "1")] * 25]
    actual, _ = build_entries(faq, [*clicks, ("tie", "", "1"), ("tie", "", "2")])
    assert [paraphrases for *_, paraphrases in actual.values()] == [
        ["Card?", "card", "tie"],
        ["tie"],
        ["Card"],
    ]


def test_a_paraphrase_whose_entry_is_gone_is_not_published():
    assert build_entries([("A", "a", "1"), ("my card 4111", "", "9", "5")]) == (
        {"1": ("A", "a", [])},
        1,
    )


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=12))
def test_arbitrary_duplicate_links_lose_no_question(links):
    main = [(f"Q{n}", "", str(n)) for n in range(8)]
    actual, _ = build_entries(main, [(f"Q{a}", "", str(a), str(b)) for a, b in links])
    groups = [{question, *paraphrases} for question, _, paraphrases in actual.values()]
    assert set().union(*groups) == {f"Q{n}" for n in range(8)}
    for a, b in links:
        assert any({f"Q{a}", f"Q{b}"} <= group for group in groups)
    assert {str(n) for n in range(8)} - {str(a) for a, _ in links} <= actual.keys()


def test_a_learned_paraphrase_follows_its_entry_to_a_new_id():
    old_faq = [("1", "Pay?", "By card.", ""), ("2", "Return?", "By post.", "")]
    keys = {entry_id: EntryResolver(old_faq).compute_entry_key(entry_id) for entry_id in "12"}
    learned_rows = [
        Row(f"row {entry_id}", text, id=entry_id, extra={"entry_key": keys[entry_id]})
        for entry_id, text in [("1", "money"), ("2", "send back")]
    ]
    new_faq = make_rows(("Ship?", "By van.", "1"), ("Pay?", "By card.", "2"))
    with build_corpus(new_faq, learned_rows) as corpus:
        assert {entry.id: entry.paraphrases for entry in corpus} == {"1": [], "2": ["money"]}
        assert (corpus.skipped_links, corpus.unresolved_locations) == (1, ["row 2"])
