"""`esrerank fit`."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from esrerank import read_rows
from esrerank.model.documents import Document
from esrerank.model.encoder import Model
from esrerank.model.manifest import Network
from esrerank.ranking.distance import Scorer
from esrerank.ranking.rank import evaluate_network, rank
from esrerank.ranking.ranker import Ranker, load_ranker_weights
from esrerank.training.ranker import network, retrieval
from esrerank.training.ranker.confidence import recalibrate_confidence
from esrerank.training.ranker.run import save_weights

from .. import format_1
from ..support.files import SAMPLE, write_csv
from ..support.running import run_command


@pytest.fixture
def run_fit(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(retrieval, "SYNTHETIC_SEARCH_COUNT", 4)
    monkeypatch.setattr(retrieval, "REAL_SEARCH_COUNT", 100)
    monkeypatch.setattr(network, "STEP_COUNT", 150)
    directory = shutil.copytree(format_1.MODEL, tmp_path / "model")
    return lambda *arguments: run_command(
        "fit", "--model", directory, "--url", engine.url, "--json", *arguments
    )


def write_task(directory, rows):
    """Users of this FAQ quote its answers, and the questions say nothing."""
    directory.mkdir()
    entries = [(row.id, rows[index - 1].question, row.answer) for index, row in enumerate(rows)]
    write_csv(directory / "faq.csv", "id,question,answer", entries)
    searches = [(row.answer, row.id) for row in rows]
    write_csv(directory / "test.csv", "question,id", [*searches, ("who won the match", "")])
    return directory


def test_fit_on_one_faq_improves_one_that_was_left_out(run_fit, engine, tmp_path):
    manifest = Model(format_1.MODEL).manifest
    no_correction = Network({"bm25": [0.0]}, [0.0], [])
    weights = replace(load_ranker_weights(manifest), correction=no_correction)
    save_weights(tmp_path / "model", manifest, weights)
    rows = list(read_rows(SAMPLE))
    first, second = (
        write_task(tmp_path / "first", rows[::2]),
        write_task(tmp_path / "second", rows[1::2]),
    )
    seen, unseen = run_fit(first, second, "--leave-out", second).json()["tasks"]
    assert (seen["left_out"], unseen["left_out"], unseen["searches"]) == (False, True, 20)
    assert unseen["after"] > unseen["before"]
    fitted, original = Model(tmp_path / "model").manifest, Model(format_1.MODEL).manifest
    assert (fitted.format, fitted.fingerprint) == (3, original.fingerprint)
    assert run_fit(first).json()
    assert Model(tmp_path / "model").manifest.ranker.correction == fitted.ranker.correction
    assert engine("GET", "/fit-scratch-*/_alias").json() == {}


def test_a_bad_task_changes_nothing(run_fit, tmp_path):
    directory = write_task(tmp_path / "task", list(read_rows(SAMPLE)))
    write_csv(directory / "test.csv", "question,id", [("hello", "nowhere")])
    assert run_fit(directory).assert_failure(3, "test.csv", "no entry with the id 'nowhere'")
    assert run_fit(tmp_path / "absent").assert_failure(3, "faq.csv")
    assert Model(tmp_path / "model").manifest == Model(format_1.MODEL).manifest


def test_the_network_finds_a_rule_that_is_not_linear():
    values = np.random.default_rng(0).normal(size=(2000, 4, 2)).astype(np.float32)
    is_correct = np.eye(4, dtype=bool)[np.abs(values[..., 0]).argmax(axis=1)]
    groups = network.ChoiceGroups(
        values, np.zeros((2000, 4), np.float32), is_correct, np.ones(2000)
    )
    fitted = network.fit_network(["size", "noise"], groups, unit_count=4, weight_decay=1e-4)
    chosen = evaluate_network(fitted, values.reshape(-1, 2).T).reshape(-1, 4).argmax(axis=1)
    assert is_correct[np.arange(2000), chosen].mean() > 0.9


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_recalibrating_brings_the_confidence_to_the_share_of_right_answers(share):
    model, rows = Model(), list(read_rows(SAMPLE))

    def rank_answers():
        ranker = Ranker(model, Scorer("cpu"))
        candidates = ranker.create_candidates(
            ranker.encode_documents([Document(row.question) for row in rows])
        )
        return [rank(ranker.encode_query(row.answer), candidates) for row in rows] * 4

    before = load_ranker_weights(model.manifest)
    is_correct = [index < share * 160 for index in range(160)]
    model.manifest = recalibrate_confidence(model.manifest, rank_answers(), is_correct)
    assert np.mean([each.confidence for each in rank_answers()]) == pytest.approx(share, abs=0.05)
    assert model.manifest.ranker.correction == before.correction
