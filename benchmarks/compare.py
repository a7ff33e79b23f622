"""The time that this checkout's proxy adds to a search, beside that of another checkout.

    python benchmarks/compare.py OTHER_CHECKOUT [SIZE...]

Each side indexes the same FAQ with its own code and model. The other checkout's dependencies must
be installed too.
"""

import os
import sys
import tempfile
from contextlib import ExitStack, chdir
from itertools import islice
from pathlib import Path

import numpy as np
from corpora import Corpus, iter_unlabelled_questions, write_csv
from harness import run_command, run_engine, run_proxy, wait_for_vectors
from searches import REQUESTS, BodyBuilder, build_searchkit_body
from timing import SearchClient, SearchFunction, measure_latency

SECONDS = float(os.environ.get("SECONDS_EACH", 8))
THIS_CHECKOUT = Path(__file__).parents[1]


def make_search_function(url: str, index: str, build_body: BodyBuilder) -> SearchFunction:
    """Return a function that sends `build_body`'s search to `index` at `url`."""
    client = SearchClient(url, index, is_msearch=build_body is build_searchkit_body)
    return lambda text: client.send(build_body(text))


def compare_checkouts(url: str, other_checkout: Path, corpus: Corpus) -> None:
    """Print what each checkout adds to the engine at `url`, on `corpus`."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        faq = write_csv(Path(directory, "faq.csv"), corpus.iter_entries())
        targets = {}
        for name, checkout in {"other": other_checkout, "this": THIS_CHECKOUT}.items():
            index = f"{corpus.index}-{name}"
            with chdir(checkout):  # `python -m` imports the checkout that it is started in
                run_command("index", faq, "--index", index)
                targets[name] = stack.enter_context(run_proxy("--index", index)).url, index
            wait_for_vectors(*targets[name])
        targets["engine"] = url, index

        warm_up_texts = iter_unlabelled_questions()
        for number, (title, build_body) in enumerate(REQUESTS.items()):
            sides = {
                name: make_search_function(*target, build_body) for name, target in targets.items()
            }
            measure_latency(sides, list(islice(warm_up_texts, 3000)), SECONDS)
            questions = corpus.read_questions()[number :: len(REQUESTS)]
            results = measure_latency(sides, [row["question"] for row in questions], SECONDS)
            engine_times = results.pop("engine").milliseconds
            added_times = ", ".join(
                f"{name} {np.median(result.milliseconds - engine_times):.2f}"
                for name, result in results.items()
            )
            print(
                f"{corpus.title}, {title}, {len(engine_times)} searches:",
                f"engine {np.median(engine_times):.2f} ms; added: {added_times}",
                flush=True,
            )


if __name__ == "__main__":
    with run_engine() as engine_url:
        for size in sys.argv[2:] or ["125", "100000"]:
            compare_checkouts(engine_url, Path(sys.argv[1]).absolute(), Corpus.from_argument(size))
