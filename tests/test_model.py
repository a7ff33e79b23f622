import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from esrerank.errors import InputError
from esrerank.model.encoder import MIN_PARALLEL_TEXTS, Model
from esrerank.model.manifest import BUNDLED, GRAPH, MANIFEST, TOKENIZER
from esrerank.ranking.distance import Scorer


def compute_distances(model, text, others):
    return (
        model.manifest.scale
        * Scorer("cpu").compute_l1(model.encode([text]), model.encode(others))[0]
    )


@pytest.mark.parametrize(
    ("text", "paraphrase", "lookalike"),
    [
        pytest.param(
            *("How much is shipping?", "What does delivery cost?"),
            "How much is a shipping container?",
            marks=pytest.mark.xfail(
                strict=True, reason="as MiniLM does, it follows the words here"
            ),
        ),
        ("I forgot my login", "reset password", "I forgot my coat"),
    ],
)
def test_a_paraphrase_is_nearer_than_a_text_with_the_same_words(model, text, paraphrase, lookalike):
    near, far, unrelated = compute_distances(
        model, text, [paraphrase, lookalike, "Who painted the Mona Lisa?"]
    )
    assert near < far < unrelated


def test_a_batch_does_not_change_an_encoding(model):
    others = ["word " * 60, "why is it so slow", "the cat ate my shoes", "0 0 0 0 0"]
    batched = model.encode(["how do i pay you", *others])[:1]
    alone = model.encode(["how do i pay you"])
    assert np.array_equal(alone, batched)


def test_threads_do_not_change_the_encodings():
    texts = [" ".join(["where is my card"] * n) for n in (3, 0, 1, 9, 3, 2)] * MIN_PARALLEL_TEXTS
    assert np.array_equal(Model(threads=4).encode(texts), Model(threads=1).encode(texts))


def test_two_processes_give_the_same_vector_and_load_no_training_library(model):
    script = (
        "import sys; from esrerank.proxy import app; from esrerank.model.encoder import Model;"
        "print(Model().encode(['lost card']).tolist());"
        "assert not {'keras', 'torch'} & sys.modules.keys()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(printed) == model.encode(["lost card"]).tolist()


@pytest.mark.parametrize("text", ["", "  ", "🙂", "🙂 🚀", "\0", "[CLS]"])
def test_a_text_with_no_known_token_has_no_vector(model, text):
    assert not model.encode([text]).any()


def test_a_huge_text_is_read_by_its_beginning(model):
    assert np.array_equal(model.encode(["card " * 2_000_000]), model.encode(["card " * 64]))


@pytest.mark.parametrize("name", [MANIFEST, GRAPH, TOKENIZER])
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_damaged_model_directory_names_the_file(tmp_path, name, damage):
    file = shutil.copytree(BUNDLED, tmp_path / "model") / name
    file.unlink() if damage == "missing" else file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        Model(file.parent)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / MANIFEST).write_text('{"format": 4}')
    with pytest.raises(InputError, match=r"format 4.*upgrade"):
        Model(tmp_path)
