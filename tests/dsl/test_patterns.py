from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from esrerank.dsl.values import matches_pattern


@settings(max_examples=500)
@given(st.text("ab", max_size=5), st.text("ab*", max_size=6))
def test_asterisk_matches_any_substring(name, pattern):
    assert matches_pattern(name, pattern) == fnmatchcase(name, pattern)


def test_other_characters_are_literal():
    assert not matches_pattern("a", "?")
    assert not matches_pattern("a", "[" * 1_000_000)
