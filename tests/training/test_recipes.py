"""`esrerank train`. Most tests need the [train] extra, and one downloads a teacher."""

import ast
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import esrerank.training
from esrerank import Reranker
from esrerank.model.encoder import Model
from esrerank.model.manifest import MANIFEST
from esrerank.training.data.training_texts import build_training_text_predicate

from .. import format_1
from ..support.files import SAMPLE, write_csv
from ..support.running import ESRERANK, run_command
from .extra import HAS_TRAIN_EXTRA, NOUNS, VERBS, ignore_library_warnings, requires_train_extra

pytestmark = ignore_library_warnings

TEMPLATES = ["How do I {} my {}?", "Can you {} the {}", "{} {}", "I want to {} a new {} today"]
PAIR_COLUMNS = "question1,question2,is_duplicate"


def run_train(*arguments):
    return run_command("train", "--json", *arguments).json()


def build_command_without(module):
    """Return the esrerank command for a process in which `module` is not installed."""
    script = (
        "import importlib.machinery as machinery;"
        "find_spec = machinery.PathFinder.find_spec;"
        "machinery.PathFinder.find_spec = "
        f"lambda name, *rest: None if name == {module!r} else find_spec(name, *rest);"
        "from esrerank.cli import main; main()"
    )
    return [sys.executable, "-c", script]


@pytest.fixture(scope="module")
def distill_options(transformer_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "texts.txt"
    word_pairs = list(itertools.product(VERBS, NOUNS))
    path.write_text("\n".join(each.format(*words) for each in TEMPLATES for words in word_pairs))
    return ["--recipe", "distill", "--text", path, "--teacher", transformer_directory]


@pytest.fixture(scope="module")
def distill_report(distill_options, transformer_directory, wordnet_directory, tmp_path_factory):
    """The report of a small model that was distilled from two tiny teachers."""
    from esrerank.training.recipes import distill

    config = distill.EncoderConfig(
        dimensions=64,
        token_embedding_dim=64,
        bigram_bucket_count=1009,
        lstm_layer_count=1,
        lstm_units=16,
        block_units=32,
    )
    options = ["--teacher", transformer_directory, "--wordnet", wordnet_directory]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distill, "EncoderConfig", lambda: config)
        return run_train(*distill_options, *options, "--out", tmp_path_factory.mktemp("small"))


@pytest.fixture
def small_model(distill_report):
    return Path(distill_report["out"])


@pytest.fixture
def pairs_path(tmp_path):
    """Two texts are duplicates if they have the same noun."""
    rng, rows = np.random.default_rng(0), []
    for is_duplicate in [0, 1] * 600:
        nouns = rng.choice(NOUNS[:4], 2, replace=False)[[0, 1 - is_duplicate]]
        rows.append([*(f"{rng.choice(VERBS)} my {noun}" for noun in nouns), is_duplicate])
    return write_csv(tmp_path / "pairs.csv", PAIR_COLUMNS, rows)


@pytest.fixture
def manhattan_options(pairs_path, tmp_path):
    rng = np.random.default_rng(0)
    lines = (" ".join([word, *map(str, rng.normal(size=8))]) for word in NOUNS[1:] + VERBS)
    (tmp_path / "glove.txt").write_text("\n".join(lines))
    return ["--pairs", pairs_path, "--vectors", tmp_path / "glove.txt", "--units", 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs --faq"),
        (["--faq", SAMPLE, "--units", 5], "does not take --units"),
        (["--pairs", "p", "--synonyms", "s"], "need --faq"),
        (["--faq", SAMPLE, "--index", "faq"], "not both"),
        (["--faq", SAMPLE, "--answer-field", "body"], "--answer-field needs --index"),
        (["--recipe", "classic", "--pairs", "p"], "needs --vectors"),
    ],
)
def test_options_must_match_recipe(tmp_path, arguments, message):
    result = run_command("train", *arguments, "--out", tmp_path)
    assert (result.status, message in result.err) == (2, True)


@pytest.mark.parametrize("option", ["--faq", "--pairs", "--synonyms", "--duplicates", "--model"])
def test_missing_file_is_named_and_nothing_is_written(tmp_path, option):
    options = ["--faq", SAMPLE, option, tmp_path / "missing", "--out", tmp_path / "out"]
    result = run_command("train", *options)
    assert (result.status, str(tmp_path / "missing") in result.err) == (3, True)
    assert not (tmp_path / "out").exists()


def test_duplicates_that_match_no_entry_are_rejected(tmp_path):
    tickets = write_csv(tmp_path / "tickets.csv", "question,id", [("money back", "T-1")])
    result = run_command("train", "--faq", SAMPLE, "--duplicates", tickets, "--out", tmp_path)
    result.assert_failure(3, "tickets.csv", "id of an entry")


def test_unknown_backend_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "numpy")
    result = run_command("train", "--faq", SAMPLE, "--out", tmp_path)
    result.assert_failure(3, "KERAS_BACKEND", "'numpy'")


def test_only_teacher_and_convert_import_pytorch():
    importers = set()
    for path in Path(esrerank.training.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [getattr(node, "module", None) or alias.name for alias in node.names]
                packages = {module.partition(".")[0] for module in modules}
                if packages & {"torch", "transformers", "sentence_transformers"}:
                    importers.add(path.name)
    assert importers == {"teacher.py", "convert.py"}


@pytest.mark.skipif(HAS_TRAIN_EXTRA, reason="the [train] extra is installed")
def test_missing_extra_prints_install_command(tmp_path):
    result = run_command("train", "--faq", SAMPLE, "--out", tmp_path)
    assert (result.status, "esrerank[train]" in result.err) == (1, True)


@requires_train_extra
def test_foreign_manifest_is_not_overwritten(tmp_path):
    (tmp_path / MANIFEST).write_text('{"name": "a web app"}')
    result = run_command("train", "--faq", SAMPLE, "--out", tmp_path)
    assert (result.status, MANIFEST in result.err) == (3, True)
    assert (tmp_path / MANIFEST).read_text() == '{"name": "a web app"}'


@requires_train_extra
def test_distilled_model_matches_teacher_on_tensorflow(distill_report, small_model):
    [score] = distill_report["held_out"]
    assert score["after"] > max(0.9, score["before"])
    assert Model(small_model).manifest.provenance["backend"] == "tensorflow"


@requires_train_extra
def test_distill_continues_from_model_on_pytorch(
    distill_options, distill_report, small_model, tmp_path
):
    options = [*distill_options, "--model", small_model, "--epochs", 1, "--out", tmp_path]
    arguments = ["train", "--json", *options]
    output = subprocess.check_output(
        [*build_command_without("tensorflow"), *map(str, arguments)],
        env=os.environ | {"KERAS_BACKEND": "torch"},
    )
    [score], [base_score] = json.loads(output)["held_out"], distill_report["held_out"]
    assert base_score["before"] < score["before"] < score["after"]
    provenance = Model(tmp_path).manifest.provenance
    assert (provenance["backend"], provenance["from"]) == ("torch", distill_report["fingerprint"])


@requires_train_extra
def test_tuning_bundled_model_learns_synonyms(tmp_path, monkeypatch):
    monkeypatch.setattr("esrerank.training.recipes.examples.MAX_SYNTHETIC_PER_ENTRY", 10)
    rows = [(f"How do I find my {noun}?", "") for noun in NOUNS]
    faq_path = write_csv(tmp_path / "faq.csv", "question,answer", rows)
    (tmp_path / "synonyms.txt").write_text("password, mouse\ncard, river\n")
    directory = tmp_path / "model"
    options = ["--synonyms", tmp_path / "synonyms.txt", "--epochs", 3, "--minutes", 60]
    [score] = run_train("--faq", faq_path, *options, "--out", directory)["held_out"]
    assert score["after"] > score["before"]
    texts = "Where is my mouse?", "Where is my password?"
    assert Reranker(directory).similarity(*texts) > Reranker().similarity(*texts) + 0.1
    assert (directory / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert not (directory / "checkpoints").exists()


@requires_train_extra
def test_tuning_in_place_learns_pairs(small_model, pairs_path, tmp_path):
    directory = shutil.copytree(small_model, tmp_path / "model")
    [score] = run_train("--pairs", pairs_path, "--model", directory, "--out", directory)["held_out"]
    assert score["before"] < 0.9 < score["after"]


@requires_train_extra
def test_tuning_learns_duplicates_but_no_names(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr("esrerank.training.recipes.validation.MIN_PARAPHRASE_COUNT", 20)
    monkeypatch.setattr("esrerank.training.recipes.validation.MAX_INDEXED_PARAPHRASES", 0)
    rows = [(noun, f"find my {noun}") for noun in NOUNS[:4]]
    faq_path = write_csv(tmp_path / "faq.csv", "id,question", rows)
    # Each entry's duplicates have a noun that is unrelated to its question.
    duplicates = [
        (f"{first_verb} {other_noun} {last_verb}", noun)
        for noun, other_noun in zip(NOUNS[:4], NOUNS[4:8], strict=True)
        for first_verb, last_verb in itertools.product(VERBS, VERBS)
    ]

    def tune_with_name(name):
        rows = [(f"{name} {text}", entry_id) for text, entry_id in duplicates]
        (tmp_path / "queries.txt").write_text(f"hide the cake {name}\n")
        report = run_train(
            *("--faq", faq_path, "--text", tmp_path / "queries.txt", "--model", small_model),
            *("--duplicates", write_csv(tmp_path / "duplicates.csv", "question,id", rows)),
            *("--minutes", 60, "--out", tmp_path / name),
        )
        return report, {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    report, files = tune_with_name("Jennifer")
    [score] = report["held_out"]
    assert score["measure"] == "MRR of duplicates"
    assert score["before"] < 0.8 < score["after"]
    is_training_text = build_training_text_predicate(Model(report["out"]).manifest.provenance)
    assert is_training_text("hide the cake Jennifer")
    trained_fraction = np.mean([is_training_text(f"Jennifer {text}") for text, _ in duplicates])
    assert 0.8 < trained_fraction < 0.97  # a tenth is held out
    assert tune_with_name("Mohammed 4111")[1] == files


@requires_train_extra
def test_tuning_without_gain_keeps_base_model(small_model, pairs_path, tmp_path):
    rows = [
        (f"find my {first}", f"find my {second}", int(first == second))
        for first, second in itertools.product(NOUNS[:4], NOUNS[:4])
    ]
    trivial_pairs = write_csv(tmp_path / "trivial.csv", PAIR_COLUMNS, rows)
    options = ["--pairs", pairs_path, "--dev", trivial_pairs, "--model", small_model]
    report = run_train(*options, "--out", tmp_path)
    assert report["fingerprint"] == Model(small_model).manifest.fingerprint
    assert (tmp_path / MANIFEST).read_bytes() == (small_model / MANIFEST).read_bytes()


@requires_train_extra
def test_teacher_of_another_model_is_rejected(transformer_directory, tmp_path):
    options = ["--faq", SAMPLE, "--teacher", transformer_directory]
    result = run_command("train", *options, "--out", tmp_path)
    assert (result.status, "must be the first teacher" in result.err) == (3, True)


@requires_train_extra
def test_format_1_model_cannot_be_tuned(tmp_path):
    result = run_command("train", "--faq", SAMPLE, "--model", format_1.MODEL, "--out", tmp_path)
    assert (result.status, "tune again from the bundled model" in result.err) == (3, True)


@requires_train_extra
def test_run_past_deadline_still_writes_model(small_model, tmp_path):
    options = ["--faq", SAMPLE, "--model", small_model, "--epochs", 100_000, "--minutes", 1e-6]
    result = run_command("train", *options, "--out", tmp_path)
    assert (result.status, "epoch 1 " in result.err, "epoch 2 " in result.err) == (0, True, False)
    assert Model(tmp_path).encode(["card"]).any()


@requires_train_extra
@pytest.mark.parametrize("recipe", ["classic", "paper"])
def test_manhattan_lstm_learns_pairs(manhattan_options, wordnet_directory, tmp_path, recipe):
    options = ["--wordnet", wordnet_directory] if recipe == "paper" else []
    report = run_train("--recipe", recipe, *manhattan_options, *options, "--out", tmp_path / "out")
    assert report["held_out"][0]["after"] > 0.95
    results = Reranker(report["out"]).rerank("Find my CARD", ["find my parcel", "wash my card"])
    assert results[0].position == 1


@requires_train_extra
def test_killed_run_resumes_to_same_weights_without_pytorch(manhattan_options, tmp_path):
    options = ["--recipe", "classic", *manhattan_options, "--batch", 8, "--epochs", 3]
    arguments = ["train", *map(str, options), "--out", tmp_path / "resumed"]
    with subprocess.Popen([*ESRERANK, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "epoch 2" in line)
        process.kill()
    command = [*build_command_without("torch"), *arguments]
    assert "resuming" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    expected = run_train(*options, "--out", tmp_path / "uninterrupted")["fingerprint"]
    assert Model(tmp_path / "resumed").manifest.fingerprint == expected
