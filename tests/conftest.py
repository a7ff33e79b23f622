"""Tests run on a real engine: the one at ESRERANK_TEST_URL, or else a local OpenSearch."""

import itertools
import json
import os
import secrets
import ssl
from contextlib import ExitStack

import pytest
import trustme
from hypothesis import settings

from esrerank.local.engine import run_local_engine
from esrerank.model.encoder import Model

from .support.files import SAMPLE, write_csv
from .support.http import Http, run_recording_proxy
from .support.running import run_app_server, run_command

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

TEST_URL = os.environ.get("ESRERANK_TEST_URL")
for variable in [name for name in os.environ if name.startswith("ESRERANK_")]:
    del os.environ[variable]

PREFIX = f"test-{secrets.token_hex(3)}"
NUMBERS = itertools.count()


def make_index_name():
    return f"{PREFIX}-{next(NUMBERS):04}"


@pytest.fixture(scope="session")
def engine():
    with ExitStack() as stack:
        http = Http(TEST_URL or stack.enter_context(run_local_engine()).url)
        yield http
        for index in http("GET", f"/{PREFIX}-*/_alias").json():
            http("DELETE", f"/{index}")


@pytest.fixture
def name():
    """An unused index name."""
    return make_index_name()


@pytest.fixture
def recording_proxy(engine):
    with run_recording_proxy(engine.url) as server:
        yield server


@pytest.fixture
def secure(engine, tmp_path):
    """A recording proxy behind TLS. Its `.ca` is the path of the CA certificate."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with run_recording_proxy(engine.url, tls) as server:
        server.ca = tmp_path / "ca.pem"
        authority.cert_pem.write_to_path(server.ca)
        yield server


@pytest.fixture(scope="session")
def model():
    return Model()


@pytest.fixture
def index(engine, name):
    """Run `esrerank index` on this test's own name."""
    return lambda *arguments, url=engine.url: run_command(
        "index", "--index", name, "--url", url, *arguments
    )


@pytest.fixture(scope="session")
def sample(engine):
    """The name of an index of the sample FAQ."""
    name = make_index_name()
    run_command("index", SAMPLE, "--index", name, "--url", engine.url, "--json").json()
    return name


@pytest.fixture(scope="session")
def faq(engine, tmp_path_factory):
    """The name of an index with the fields that UIs use, and 96 entries about passwords."""
    directory, name = tmp_path_factory.mktemp("faq"), make_index_name()
    verbs = ["reset", "change", "recover", "share", "store", "choose", "remove", "print"]
    nouns = ["router", "email", "laptop", "phone", "bank account", "printer"]
    questions = [
        template.format(verb, noun)
        for verb, noun in itertools.product(verbs, nouns)
        for template in (
            "How do I {} my {} password?",
            "Can an admin {} the password of a {} for me?",
        )
    ]
    rows = [
        (
            f"q{number}",
            question,
            f"Step {number}: open the settings.",
            "account" if number % 4 else "billing",
            f"2026-01-{number % 28 + 1:02}",
            f"{question} How do I reset my password if I can't log-in with two factor help?",
            "help.faq",
            f"t{number % 36}",
        )
        for number, question in enumerate(questions)
    ]
    file = write_csv(
        directory / "faq.csv", "id,question,answer,category,updated,text,django_ct,topic", rows
    )
    properties = {
        "question": {"copy_to": "question_completion"},
        "question_completion": {"type": "completion"},
        "updated": {"type": "date"},
        "text": {"type": "text"},
    }
    mapping = directory / "mapping.json"
    mapping.write_text(json.dumps({"mappings": {"properties": properties}}))
    run_command(
        "index", file, "--index", name, "--mapping", mapping, "--url", engine.url, "--json"
    ).json()
    return name


@pytest.fixture(scope="session")
def proxy(engine, faq, sample):
    with run_app_server(engine.url, faq, sample) as http:
        yield http


@pytest.fixture
def load(engine, name):
    """Create an index without esrerank, from documents as dicts or as JSON bytes."""

    def create_index(documents, body=None):
        assert engine("PUT", f"/{name}", body).status == 200
        lines = (
            b'{"index":{"_id":"%d"}}\n%b\n'
            % (number, document if isinstance(document, bytes) else json.dumps(document).encode())
            for number, document in enumerate(documents)
        )
        assert not engine("POST", f"/{name}/_bulk?refresh", b"".join(lines)).json()["errors"]
        return name

    return create_index
