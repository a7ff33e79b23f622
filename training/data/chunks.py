"""The texts of `distill`, generated and tokenized in chunks, in parallel on a large machine."""

import math
import multiprocessing
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from ..batches import RowIndices, TokenIds
from ..tokenization import tokenize_for_student, tokenize_for_teacher
from .augmentation import TextAugmenter
from .synthetic import TextGenerator

TYPO_INTERVAL = 5  # every fifth text also gets a copy that is misspelt, truncated or unpunctuated


class ChunkSpec(NamedTuple):
    sources: list[list[str]]  # a slice of each input file
    synthetic_count: int  # of texts to generate from `sources`; 0 selects their own lines
    seed: int
    student_tokenizer: Tokenizer
    teacher_tokenizers: Sequence[Tokenizer]


class Chunk(NamedTuple):
    student_ids: TokenIds  # the texts, and then the copies with typos
    teacher_ids: list[TokenIds]  # the texts only, for each teacher
    target_rows: RowIndices  # for each row of `student_ids`, the text whose target it has


def plan_chunks(
    sources: Sequence[list[str]], synthetic_ratio: float, chunk_size: int
) -> Iterator[tuple[list[list[str]], int]]:
    """Yield the `sources` and `synthetic_count` of each chunk of about `chunk_size` texts.

    Real lines come first, and then `synthetic_ratio` times as many synthetic texts. Every chunk
    has a slice of every file, so a run that stops early still covers all files.
    """
    line_count = sum(map(len, sources))
    shard_count = math.ceil(line_count / chunk_size)
    shards = [[lines[start::shard_count] for lines in sources] for start in range(shard_count)]
    shards = [shard for shard in shards if any(shard)]
    for shard in shards:
        yield shard, 0
    synthetic_count = round(synthetic_ratio * line_count)
    for index, start in enumerate(range(0, synthetic_count, chunk_size)):
        yield shards[index % len(shards)], min(chunk_size, synthetic_count - start)


def build_chunk(spec: ChunkSpec) -> Chunk:
    """Generate and tokenize the texts that `spec` describes."""
    generator = TextGenerator(spec.sources, list(spec.student_tokenizer.get_vocab()))
    if spec.synthetic_count:
        texts = generator.generate_texts(spec.synthetic_count, spec.seed)
    else:
        texts = [line for lines in spec.sources for line in lines]
    augmenter = TextAugmenter(generator.stop_words, spec.seed + 2)
    # A copy with typos has the target of its original, since a teacher would read another word.
    typo_rows = np.arange(0, len(texts), TYPO_INTERVAL)
    typo_texts = [augmenter.add_typos(texts[row]) for row in typo_rows]
    return Chunk(
        student_ids=tokenize_for_student(spec.student_tokenizer, texts + typo_texts),
        teacher_ids=[tokenize_for_teacher(each, texts) for each in spec.teacher_tokenizers],
        target_rows=np.concatenate([np.arange(len(texts)), typo_rows]),
    )


def iter_chunks(specs: Iterable[ChunkSpec], worker_count: int) -> Generator[Chunk, None, None]:
    """Yield the chunks of `specs` in order. `worker_count` processes, if any, work ahead."""
    if not worker_count:
        yield from map(build_chunk, specs)
        return
    # Forking is unsafe once a backend has started its threads.
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"))
    try:
        pending: deque[Future[Chunk]] = deque()
        for spec in specs:
            pending.append(pool.submit(build_chunk, spec))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
