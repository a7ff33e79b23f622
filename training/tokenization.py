"""Texts as padded token ids. No training library is imported, so worker processes start quickly."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from esrerank.model.encoder import Tokens

from .batches import TokenIds, pad_token_ids

MAX_TOKENS = 64
MAX_TEACHER_TOKENS = MAX_TOKENS + 2  # with the start and end tokens


def tokenize_for_student(tokenizer: Tokenizer, texts: Sequence[str]) -> TokenIds:
    """Return the token ids of `texts` exactly as serving computes them with `tokenizer`."""
    tokenize = Tokens(tokenizer, MAX_TOKENS)
    return pad_token_ids([tokenize(text) for text in texts], MAX_TOKENS)


def tokenize_for_teacher(tokenizer: Tokenizer, texts: Sequence[str]) -> TokenIds:
    """Return the token ids of `texts` with the special tokens of `tokenizer`."""
    tokenizer.enable_truncation(MAX_TEACHER_TOKENS)
    try:
        encodings = tokenizer.encode_batch_fast(texts)
    finally:
        tokenizer.no_truncation()
    return pad_token_ids([encoding.ids for encoding in encodings], MAX_TEACHER_TOKENS)
