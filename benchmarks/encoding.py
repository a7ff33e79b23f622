"""The time to embed a text with the bundled model, and with MiniLM as int8 ONNX.

    python benchmarks/encoding.py

The two models alternate after a warm-up on other questions, and no text is used twice.
"""

import time
from collections.abc import Callable
from itertools import islice
from statistics import median

from baselines import MiniLM
from corpora import iter_unlabelled_questions
from harness import DATA, read_csv
from timing import format_ratio

from esrerank.model.encoder import Model

WARM_UP_COUNT, ROUND_SIZE, BULK_SIZE = 2000, 100, 2000

Encoder = Callable[[list[str]], object]


def measure_ms(encode: Encoder, texts: list[str]) -> float:
    """Return how many milliseconds `encode` takes for `texts`."""
    start = time.perf_counter()
    encode(texts)
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    encoders, unlabelled_texts = (
        [Model(threads=1).encode, MiniLM().encode],
        iter_unlabelled_questions(),
    )
    warm_up_texts = list(islice(unlabelled_texts, WARM_UP_COUNT))
    for encode in encoders:
        encode(warm_up_texts)
    for task in ("stackfaq", "quora"):
        texts = [row["question"] for row in read_csv(DATA / task / "test.csv")][: 12 * ROUND_SIZE]
        rounds = [
            [median(measure_ms(encode, [text]) for text in texts[n::12]) for encode in encoders]
            for n in range(12)
        ]
        esrerank_times, baseline_times = zip(*rounds, strict=True)
        print(
            f"one query of {task}, one thread: {median(esrerank_times):.3f} ms,",
            f"MiniLM {median(baseline_times):.3f} ms;",
            f"MiniLM / esrerank {format_ratio(baseline_times, esrerank_times)}",
        )
    encoders[1] = MiniLM(threads=2).encode
    batches = (list(islice(unlabelled_texts, BULK_SIZE)) for _ in range(5))
    esrerank_times, baseline_times = zip(
        *([measure_ms(encode, batch) for encode in encoders] for batch in batches), strict=True
    )
    print(
        f"in bulk: {1000 * BULK_SIZE / median(esrerank_times):,.0f} texts a second on one thread,",
        f"MiniLM {1000 * BULK_SIZE / median(baseline_times):,.0f} on two;",
        f"esrerank / MiniLM {format_ratio(baseline_times, esrerank_times)}",
    )
