"""Make the bundled list of common terms, by which a subject term is told from a general word.

python -m esrerank.training.ranker.common_terms TEXT_DIRECTORY > common-terms.txt
"""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from esrerank.model.terms import split_terms

from ..data.texts import read_texts

SAMPLING_STEP = 8
MIN_TEXT_SHARE = 0.0002


def find_common_terms(texts: Iterable[str]) -> list[str]:
    """Return the terms that are in MIN_TEXT_SHARE of `texts` or more, most frequent first."""
    term_sets = [set(split_terms(text)) for text in texts]
    counts = Counter(term for terms in term_sets for term in terms)
    common = [term for term, count in counts.items() if count >= MIN_TEXT_SHARE * len(term_sets)]
    return sorted(common, key=lambda term: (-counts[term], term))


if __name__ == "__main__":
    sources = read_texts([Path(argument) for argument in sys.argv[1:]])
    sample = (text for source in sources for text in source[::SAMPLING_STEP])
    sys.stdout.write("".join(f"{term}\n" for term in find_common_terms(sample)))
