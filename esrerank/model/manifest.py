"""The format of a model directory: its three files, and the fields of the manifest."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

FORMAT = 3
BUNDLED = Path(__file__).parents[1] / "bundled"
MANIFEST, GRAPH, TOKENIZER = "manifest.json", "encoder.onnx", "tokenizer.json"


class Versioned(msgspec.Struct, frozen=True):
    """The field that every format has, so that a later format gets a specific error."""

    format: int


class Network(msgspec.Struct, frozen=True, dict=True):
    """A linear function of some named inputs, plus one hidden layer of tanh units."""

    inputs: dict[str, list[float]]  # each input's linear weight, and then its weight in each unit
    biases: list[float]  # in the same order
    outputs: list[float]  # each unit's weight in the result

    def __post_init__(self) -> None:
        lengths = {len(row) for row in (*self.inputs.values(), self.biases)}
        if lengths != {expected := 1 + len(self.outputs)}:
            raise ValueError(
                f"each input and the biases must have {expected} weights, got {sorted(lengths)}"
            )
        _ = self.arrays  # computed on loading, and not during the first search

    @cached_property
    def arrays(self) -> tuple[NDArray[np.float64], ...]:
        """The input weights, the biases and the output weights."""
        matrix = np.array(list(self.inputs.values())).T.copy()
        return matrix, np.array(self.biases)[:, None], np.array(self.outputs)


class Weights(msgspec.Struct, frozen=True):
    """What `esrerank fit` learns for an encoder."""

    correction: Network
    confidence: Network
    strict_max_distance: float = msgspec.field(name="near")  # a neighbor is clearly relevant
    loose_max_distance: float = msgspec.field(name="far")  # the nearest few are plausible
    subword_max_distance: float = msgspec.field(name="far_in_pieces")  # if no word is one token
    # Format 2 has neither of these.
    single_word_max_distance: float | None = None  # `loose_max_distance` for a query of one word
    relevance: Network | None = None  # for the scores of `/rerank`


class Prefixes(msgspec.Struct, frozen=True):
    """The prefixes that a converted model expects before each kind of text."""

    query: str = ""
    document: str = ""


class Manifest(Versioned, frozen=True, kw_only=True):
    fingerprint: str
    dimensions: Annotated[int, msgspec.Meta(gt=0)]
    max_tokens: Annotated[int, msgspec.Meta(gt=0)]
    scale: Annotated[float, msgspec.Meta(gt=0)]  # similarity = exp(-scale * L1)
    ranker: Weights | None = None  # as fitted for this encoder; None for the default
    provenance: dict[str, Any]
    prefixes: Prefixes | None = None  # only a converted model has them, and it reads texts whole
    multilingual: bool = False  # it understands words in many pieces, and text without spaces


def resolve_model_directory(model: str | Path | None) -> Path:
    """Return the directory that the `--model` value `model` names."""
    return BUNDLED if not model or str(model) == "bundled" else Path(model)


def compute_fingerprint(
    graph: bytes, tokenizer: bytes, max_tokens: int, prefixes: Prefixes | None = None
) -> str:
    """Return a hash of the arguments, which together determine the embeddings."""
    digest = hashlib.sha256(graph)
    digest.update(tokenizer)
    digest.update(str(max_tokens).encode())
    if prefixes:
        digest.update(msgspec.json.encode(prefixes))
    return digest.hexdigest()[:16]
