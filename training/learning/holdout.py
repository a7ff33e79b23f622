"""Cross-validate the gain from learning, on the clicks of held-out sessions."""

import random
from collections.abc import Sequence

import msgspec
import numpy as np

from esrerank.indexer.readers import compute_paraphrase_key

from ..evaluation.metrics import PairedDifference, compute_paired_difference, compute_recall
from .click_model import ClickModel
from .faq import InMemoryFaq
from .history import FOLD_COUNT
from .paraphrase_file import Paraphrase, merge_paraphrases

MAX_TEST_PAIRS = 1000  # of a query and a clicked entry; no further fold is tested after this many


class HoldoutResult(msgspec.Struct):
    """P@1, with the clicked entry as the relevant one. The encoded names are JSON keys."""

    clicks: int
    baseline: float = msgspec.field(name="unlearnt")  # with no learned rows
    before: float  # with the previous file
    after: float  # with the new file
    change: PairedDifference  # from the previous file to the new one


def evaluate_on_holdout(
    click_model: ClickModel, previous: Sequence[Paraphrase], faq: InMemoryFaq
) -> HoldoutResult | None:
    """Hold out each fold of `click_model`'s sessions in turn, and learn from the other folds.

    The result is compared with the `previous` rows on `faq`. Returns None if there are no clicks.
    """
    ranks: list[list[float]] = []
    session_counts: list[int] = []
    for fold in range(FOLD_COUNT):
        test_sessions = click_model.fold_counts[:, fold]
        train_sessions = click_model.fold_counts.sum(axis=1) - test_sessions
        test_rows = test_sessions.nonzero()[0].tolist()
        if not test_rows or len(ranks) >= MAX_TEST_PAIRS:
            continue
        # The previous file may have been learned from the test sessions, which would leak labels.
        texts = click_model.texts
        train_keys = {compute_paraphrase_key(texts[row]) for row in train_sessions.nonzero()[0]}
        test_only_keys = {compute_paraphrase_key(texts[row]) for row in test_rows} - train_keys
        before = [row for row in previous if row.key not in test_only_keys]
        after = merge_paraphrases(before, click_model.select_paraphrases(train_sessions, before))
        variants = [
            faq.copy_with_paraphrases((row.text, row.id) for row in rows)
            for rows in ([], before, after)
        ]
        for row in random.Random(0).sample(test_rows, min(len(test_rows), MAX_TEST_PAIRS)):
            rankings = {variant: variant.rank_entries(texts[row]) for variant in set(variants)}
            ranks.append([rankings[variant].get_rank(click_model.ids[row]) for variant in variants])
            session_counts.append(test_sessions[row])
    if not ranks:
        return None
    baseline_ranks, before_ranks, after_ranks = np.repeat(ranks, session_counts, axis=0).T
    return HoldoutResult(
        clicks=len(after_ranks),
        baseline=compute_recall(baseline_ranks, 1),
        before=compute_recall(before_ranks, 1),
        after=compute_recall(after_ranks, 1),
        change=compute_paired_difference(before_ranks, after_ranks),
    )
