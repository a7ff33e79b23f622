"""A sentence-transformers model whose embeddings a student learns. This module needs PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from esrerank.errors import InputError

from .batches import FloatArray, TokenIds, count_tokens
from .data.probes import TRANSLATED_TEXTS, UNRELATED_TEXTS
from .tokenization import tokenize_for_teacher

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 16, 4096  # on a CPU, larger batches only add padding
MIN_TRANSLATION_ACCURACY = 0.7  # of a multilingual model
MAX_ENGLISH_TOKENS_PER_WORD = 1.7  # of a vocabulary that was built for English


def load_transformer(name: str, device: str | None = None) -> SentenceTransformer:
    """Load the model `name`, a hub name or a directory, on `device` (default: a GPU, if any)."""
    try:
        model = SentenceTransformer(name, device=device)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load {name}: {str(error).splitlines()[0]}. "
            "Without network access, give the model's directory instead of its name"
        ) from error
    if not hasattr(getattr(model, "tokenizer", None), "backend_tokenizer"):
        raise InputError(f"cannot use {name}: it is not a transformer with a tokenizer.json")
    return model


def copy_tokenizer(model: SentenceTransformer) -> Tokenizer:
    """Return a copy of the tokenizer of `model`, without padding or truncation."""
    tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def is_multilingual(model: SentenceTransformer) -> bool:
    """Return whether `model` matches translations, or has a vocabulary for another language."""
    similarities = model.similarity(model.encode(TRANSLATED_TEXTS), model.encode(UNRELATED_TEXTS))
    is_matched = similarities.argmax(dim=1).numpy() == np.arange(len(TRANSLATED_TEXTS))
    english = " ".join(UNRELATED_TEXTS)
    tokens_per_word = len(copy_tokenizer(model).encode(english)) / len(english.split())
    return bool(
        is_matched.mean() > MIN_TRANSLATION_ACCURACY
        or tokens_per_word > MAX_ENGLISH_TOKENS_PER_WORD
    )


class Teacher:
    """A frozen transformer that takes and returns NumPy arrays."""

    def __init__(self, name: str) -> None:
        self.model = load_transformer(name).eval()
        self.tokenizer = copy_tokenizer(self.model)
        self.is_on_gpu = self.model.device.type == "cuda"
        # A CPU without bfloat16 emulates it, which is far slower than float32.
        if self.is_on_gpu or torch.cpu.get_capabilities().get("avx512_bf16"):
            self.model.to(torch.bfloat16)

    def tokenize(self, texts: Sequence[str]) -> TokenIds:
        """Return the padded token ids of `texts`, with the model's special tokens."""
        return tokenize_for_teacher(self.tokenizer, texts)

    def tokenize_vocabulary(self) -> TokenIds:
        """Return one row for each token of the vocabulary, as if it were a whole text."""
        special_ids = self.tokenizer.encode("").ids
        tokens = range(self.tokenizer.get_vocab_size())
        return np.array([[*special_ids[:-1], token, *special_ids[-1:]] for token in tokens])

    def encode(self, token_ids: TokenIds, projection: FloatArray | None = None) -> FloatArray:
        """Return the unit embeddings of `token_ids`, multiplied by `projection` if it is given."""
        lengths = count_tokens(token_ids)
        order = lengths.argsort(kind="stable")
        batch_size = GPU_BATCH_SIZE if self.is_on_gpu else CPU_BATCH_SIZE
        batches = np.split(order, range(batch_size, len(order), batch_size))
        outputs = [self._encode_batch(token_ids[rows, : lengths[rows].max()]) for rows in batches]
        embeddings = torch.nn.functional.normalize(torch.cat(outputs).float())
        if projection is not None:
            embeddings = embeddings @ embeddings.new_tensor(projection)
        return embeddings[order.argsort()].cpu().numpy()

    def _encode_batch(self, token_ids: TokenIds) -> torch.Tensor:
        ids = torch.tensor(token_ids, dtype=torch.int64, device=self.model.device)
        inputs = {"input_ids": ids.clip(min=0), "attention_mask": (ids >= 0).long()}
        with torch.no_grad():
            return self.model(inputs)["sentence_embedding"]
