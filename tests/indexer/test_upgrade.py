"""Indices of formats 1 and 2 keep serving, and the next run replaces them."""

import json
import re

import pytest

from esrerank.indexer.safety_checks import FORMAT_1_BUNDLED_FINGERPRINT

from .. import format_1, format_2
from ..format_1 import DUPLICATES, FAQ, MODEL, make_index
from ..support.http import build_match_body
from ..support.running import run_app_server, run_command


@pytest.mark.parametrize(
    ("release", "leak"),
    [(format_1, "searches can read back known duplicates"), (format_2, "searches test names")],
    ids=["format 1", "format 2"],
)
def test_an_old_index_serves_rebuilds_and_rolls_back(
    engine, index, name, run_status, release, leak
):
    def assert_paraphrase_is_found():
        with run_app_server(engine.url, name, model=release.MODEL) as proxy:
            response = proxy.search(
                name, build_match_body("the box never came"), "?esrerank=explain"
            )
        hit = response["hits"]["hits"][0]
        assert hit["_id"] == "order-track"
        assert hit["_esrerank"]["similarity"] > 0.6

    def get_problems():
        result = run_status("--model", release.MODEL, "--json")
        findings = json.loads(result.out)["findings"]
        problems = {each["subject"]: each["fact"] for each in findings if each["problem"]}
        assert result.status == (1 if problems else 0)
        return problems

    def rollback_index():
        assert run_command("rollback", "--index", name, "--url", engine.url).status == 0

    release.make_index(engine, name)
    assert_paraphrase_is_found()
    assert leak in get_problems()["index"]

    arguments = [release.FAQ, "--duplicates", release.DUPLICATES, "--model", release.MODEL]
    assert index(*arguments, "--json").json()["outcome"] == "built"
    assert engine.ids(name, build_match_body("zebediah")) == []
    assert_paraphrase_is_found()

    rollback_index()
    assert leak in get_problems()["index"]
    assert_paraphrase_is_found()

    rollback_index()
    ((subject, fact),) = get_problems().items()
    assert (subject, leak in fact) == ("old index", True)
    assert engine(*re.search(r"(DELETE) (/\S+)", fact).groups()).status == 200
    assert get_problems() == {}


def test_a_format_2_index_without_private_paraphrases_is_no_problem(engine, name, run_status):
    counts = {"entries": 6, "answers": 6, "duplicates": 2, "private_duplicates": 0}
    format_2.make_index(engine, name, counts=counts)
    assert run_status("--model", format_2.MODEL).status == 0


def test_format_1_options_cannot_be_omitted(engine, index, name):
    make_index(engine, name)
    assert index(FAQ).assert_failure(5, "--no-duplicates --model bundled")


def test_the_format_1_bundled_model_is_not_an_omitted_option(engine, index, name):
    make_index(engine, name, model=FORMAT_1_BUNDLED_FINGERPRINT)
    assert index(FAQ, "--duplicates", DUPLICATES, "--json").json()["outcome"] == "built"


def test_evaluate_leaves_out_format_1_known_duplicates(engine, name):
    make_index(engine, name)
    result = run_command(
        "evaluate", DUPLICATES, "--index", name, "--url", engine.url, "--model", MODEL
    )
    assert result.assert_failure(3, "already indexed")


def test_evaluate_compares_two_models_on_copies_of_a_format_1_index(engine, name):
    make_index(engine, name, counts={"duplicates": 0})
    models = ["--model", MODEL, "--model", "bundled", "--json"]
    found = run_command(
        "evaluate", DUPLICATES, "--index", name, "--url", engine.url, *models
    ).json()
    assert found["queries"] == found["second"]["queries"] > 0
