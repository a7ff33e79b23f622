"""`esrerank convert`, on a tiny transformer."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from esrerank.errors import InputError
from esrerank.model.encoder import Model
from esrerank.model.manifest import MANIFEST
from esrerank.ranking.distance import Scorer
from esrerank.training.data.probes import UNRELATED_TEXTS

from ..support.files import SAMPLE
from ..support.running import run_command
from .extra import VERBS, ignore_library_warnings, requires_train_extra

pytestmark = [requires_train_extra, ignore_library_warnings]


@pytest.fixture(scope="module")
def converted_directory(transformer_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("converted")
    result = run_command("convert", transformer_directory, "--out", directory)
    assert result.status == 0, result.err
    return directory


def test_distances_match_original_pooling_and_prefixes(transformer_directory, converted_directory):
    from sentence_transformers import SentenceTransformer

    original, model = SentenceTransformer(str(transformer_directory)), Model(converted_directory)
    queries, entries = (
        [f"{verb} my card" for verb in VERBS],
        [*UNRELATED_TEXTS, "日本", "a bag " * 200],
    )
    original.max_seq_length = model.manifest.max_tokens
    query_embeddings = original.encode_query(queries, normalize_embeddings=True)
    entry_embeddings = original.encode_document(entries, normalize_embeddings=True)
    expected = np.linalg.norm(query_embeddings[:, None] - entry_embeddings, axis=-1).ravel()

    def compute_correlation(query):
        actual = Scorer("cpu").compute_l1(model.encode(queries, query=query), model.encode(entries))
        return np.corrcoef(actual.ravel(), expected)[0, 1]

    assert compute_correlation(query=True) > 0.9 > compute_correlation(query=False)


def test_unrelated_distance_matches_bundled_model(converted_directory, model):
    def compute_median_distance(model):
        vectors = model.encode(UNRELATED_TEXTS)
        return model.manifest.scale * np.median(Scorer("cpu").compute_l1(vectors, vectors))

    assert compute_median_distance(Model(converted_directory)) == pytest.approx(
        compute_median_distance(model), abs=0.1
    )


def test_embedding_is_independent_of_batch_and_zero_for_unknown_text(converted_directory):
    model = Model(converted_directory)
    batched = model.encode(["card", "dog", "🙂", ""])
    assert np.array_equal(batched[:1], model.encode(["card"]))
    assert batched.any(axis=1).tolist() == [True, True, False, False]


def test_prefix_changes_fingerprint(transformer_directory, converted_directory, tmp_path):
    assert (
        run_command(
            "convert", transformer_directory, "--query-prefix", "", "--out", tmp_path / "unprefixed"
        ).status
        == 0
    )
    unprefixed = Model(tmp_path / "unprefixed").manifest
    assert (unprefixed.prefixes.query, unprefixed.prefixes.document) == ("", "stored ")
    assert unprefixed.fingerprint != Model(converted_directory).manifest.fingerprint
    edited = shutil.copytree(converted_directory, tmp_path / "edited") / MANIFEST
    edited.write_text(edited.read_text().replace("asked", "other"))
    with pytest.raises(InputError, match="fingerprint"):
        Model(edited.parent)


def test_converted_model_ranks_without_pytorch(converted_directory):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, keras=None);"
        "from esrerank import Reranker;"
        "print([hit.position for hit in Reranker(sys.argv[1]).rerank('card', ['dog', 'key'])])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, converted_directory])
    assert sorted(json.loads(output)) == [0, 1]


def test_inaccurate_conversion_is_rejected(transformer_directory, tmp_path, monkeypatch):
    from esrerank.training import convert

    original_forward = convert.RescaledTransformer.forward
    monkeypatch.setattr(
        convert.RescaledTransformer, "forward", lambda self, ids: original_forward(self, ids[:, 1:])
    )
    assert run_command("convert", transformer_directory, "--out", tmp_path).assert_failure(
        3, "cosine", "Nothing"
    )
    assert not list(tmp_path.iterdir())


def test_directory_without_model_is_named(tmp_path):
    (tmp_path / "empty").mkdir()
    assert run_command("convert", tmp_path / "empty", "--out", tmp_path / "out").assert_failure(
        3, "empty"
    )


def test_converted_model_cannot_be_tuned(converted_directory, tmp_path):
    result = run_command(
        "train", "--faq", SAMPLE, "--model", converted_directory, "--out", tmp_path
    )
    assert (result.status, "cannot be tuned" in result.err) == (3, True)
