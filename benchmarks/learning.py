"""What `esrerank learn` gains from simulated users, which gaps it finds, and how it scales.

    python benchmarks/learning.py [banking77] [clinc150] [gaps] [scale]

Users search through a real proxy, starting from the canonical questions alone. Each sees the top
ten. A noisy user clicks one of the top three. The others click the relevant entry if they see it.
"""

import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from corpora import write_csv
from harness import (
    DATA,
    get_hit_ids,
    http,
    read_csv,
    run_command,
    run_engine,
    run_proxy,
    send_match,
)

from esrerank.training.data.texts import read_texts

USER_COUNT, CLIENT_COUNT = 1000, 8
NOISE_RATE = 0.15
REMOVED_ENTRY_COUNT, TOP_GAP_COUNT = 10, 15
LINE_COUNTS = (10_000, 1_000_000)

Rows = list[dict[str, str]]


@contextmanager
def serve_index(index: str, log: Path, *files: object) -> Iterator[str]:
    run_command("index", *files, "--index", index, "--force")
    with log.open("wb") as file, run_proxy("--index", index, "--log-queries", log=file) as proxy:
        send_match(proxy.url, index, "hello")  # starts the loading of the vectors
        yield proxy.url


def fetch_top_ids(url: str, index: str, questions: Rows) -> list[list[str]]:
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        return list(
            pool.map(lambda row: get_hit_ids(send_match(url, index, row["question"])), questions)
        )


def simulate_users(
    url: str, index: str, questions: Rows, noise_rate: float, rng: random.Random
) -> None:
    pages = fetch_top_ids(url, index, questions)
    for session, (row, hit_ids) in enumerate(zip(questions, pages, strict=True)):
        clicked = rng.choice(hit_ids[:3]) if hit_ids and rng.random() < noise_rate else row["id"]
        if clicked in hit_ids:
            click = {"query": row["question"], "id": clicked, "session": f"user-{session}"}
            http.request("POST", f"{url}/_esrerank/click", json=click)


def measure_p_at_1(url: str, index: str, questions: Rows) -> float:
    pages = zip(questions, fetch_top_ids(url, index, questions), strict=True)
    return sum(hit_ids[:1] == [row["id"]] for row, hit_ids in pages) / len(questions)


def measure_click_gain(task: str, directory: Path) -> None:
    print("| task | noise rate | rows | correct | held-out gain | P@1 before | after | gain |")
    faq, test = DATA / task / "faq.csv", read_csv(DATA / task / "test.csv")
    questions = random.Random(0).sample(read_csv(DATA / task / "train.csv"), USER_COUNT)
    labels, before = {" ".join(row["question"].split()): row["id"] for row in questions}, None
    for noise_rate in (NOISE_RATE, 1.0):
        index, log = f"bench-{task}-{noise_rate}", directory / "proxy.log"
        out = directory / f"{index}.csv"
        with serve_index(index, log, faq) as url:
            simulate_users(url, index, questions, noise_rate, random.Random(0))
            summary = run_command("learn", log, "--index", index, "--out", out).result
            before = before or measure_p_at_1(url, index, test)
        after = before  # An empty file leaves the index as it is.
        if summary["rows"]:
            with serve_index(index, log, faq, "--duplicates", out) as url:
                after = measure_p_at_1(url, index, test)
        correct_count = sum(labels.get(row["question"]) == row["id"] for row in read_csv(out))
        print(
            f"| {task} | {noise_rate:.0%} | {summary['rows']} | {correct_count} "
            f"| {summary['held_out']['change']['gain']:+.3f} "
            f"| {before:.3f} | {after:.3f} | {after - before:+.3f} |",
            flush=True,
        )


def measure_gap_recall(directory: Path) -> None:
    """A gap is attributed to the entry that most of its listed queries ask for."""
    entries, train = read_csv(DATA / "banking77/faq.csv"), read_csv(DATA / "banking77/train.csv")
    labels = {" ".join(row["question"].split()): row["id"] for row in train}
    for seed in range(3):
        rng, index, log = random.Random(seed), f"bench-gaps-{seed}", directory / "proxy.log"
        removed = {entry["id"] for entry in rng.sample(entries, REMOVED_ENTRY_COUNT)}
        faq = write_csv(
            directory / "faq.csv", (entry for entry in entries if entry["id"] not in removed)
        )
        with serve_index(index, log, faq) as url:
            simulate_users(url, index, rng.sample(train, USER_COUNT), NOISE_RATE, rng)
        summary = run_command(
            "learn", log, "--index", index, "--out", directory / f"{index}.csv"
        ).result
        label_counts = (
            Counter(labels.get(text) for text in [gap["question"], *gap["examples"]])
            for gap in summary["gaps"][:TOP_GAP_COUNT]
        )
        listed = removed & {counts.most_common(1)[0][0] for counts in label_counts}
        print(
            f"seed {seed}: {len(listed)} of {REMOVED_ENTRY_COUNT} in the top {TOP_GAP_COUNT}",
            flush=True,
        )


def measure_scaling(directory: Path) -> None:
    """Half of the searches are banking77's, with a click. The others are all distinct."""
    run_command("index", DATA / "banking77/faq.csv", "--index", "bench-scale")
    train, rng = read_csv(DATA / "banking77/train.csv"), random.Random(0)
    entry_ids = sorted({row["id"] for row in train})
    distinct_texts = itertools.chain(*read_texts([DATA / "text"]))

    def iter_log_lines() -> Iterator[dict[str, object]]:
        for n, distinct_text in enumerate(distinct_texts):
            time = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=n)).isoformat()
            row, hit_ids = rng.choice(train), rng.sample(entry_ids, 9)
            hit_ids.insert(rng.choice([0, 0, 0, 1, 2, 4]), row["id"])
            for text in (distinct_text, row["question"]):
                logged = {"index": "bench-scale", "text": text, "ids": hit_ids, "from": 0}
                yield {
                    "time": time,
                    "message": "request",
                    "searches": [logged | {"confidence": 0.3}],
                }
            yield {"message": "click", "query": text, "id": row["id"], "session": str(n)}

    for count in LINE_COUNTS:
        with (directory / "big.log").open("w") as file:
            file.writelines(
                json.dumps(line) + "\n" for line in itertools.islice(iter_log_lines(), count)
            )
        command_result = run_command(
            "learn", file.name, "--index", "bench-scale", "--out", directory / f"{count}.csv"
        )
        print(
            f"{count:,} lines: {command_result.seconds:.0f} s, {command_result.peak_mb:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    tasks = {task: partial(measure_click_gain, task) for task in ("banking77", "clinc150")}
    parts = {**tasks, "gaps": measure_gap_recall, "scale": measure_scaling}
    with run_engine(), tempfile.TemporaryDirectory() as temporary_directory:
        for name in sys.argv[1:] or parts:
            parts[name](Path(temporary_directory))
