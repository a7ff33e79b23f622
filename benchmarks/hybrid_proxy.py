"""The hybrid baseline behind a Flask proxy. `speed.py` runs it under gunicorn's gevent worker."""

import os
from functools import cache
from pathlib import Path

import flask
import msgspec
from baselines import HybridIndex, HybridSearch
from geventhttpclient import HTTPClient
from timing import CLIENT_COUNT

app = flask.Flask(__name__)
hybrid_search = HybridSearch(HybridIndex.load(Path(os.environ["HYBRID_INDEX_PATH"])))


@cache
def get_engine_client() -> HTTPClient:
    """Return this worker's connection pool."""
    url = os.environ["ESRERANK_URL"]
    return HTTPClient.from_url(url, concurrency=CLIENT_COUNT, network_timeout=120, block_size=2**16)


@app.get("/health")
def get_health() -> str:
    return ""


@app.post("/<index>/<api>")
def handle_search(index: str, api: str) -> flask.Response:
    """Search `index` with `api`. The user's text is a URL parameter, so no query is analyzed."""
    *msearch_header, body_line = flask.request.get_data().splitlines()
    headers = {"Content-Type": flask.request.content_type}
    document: dict = {}

    def get_hits_object() -> dict:
        return (document["responses"][0] if msearch_header else document)["hits"]

    def send_search(body: dict) -> list[dict]:
        data = b"\n".join([*msearch_header, msgspec.json.encode(body), b""])
        with get_engine_client().request("POST", f"/{index}/{api}", data, headers) as response:
            document.update(msgspec.json.decode(response.read()))
        return get_hits_object()["hits"]

    text = flask.request.args["text"]
    page = hybrid_search.search(msgspec.json.decode(body_line), text, send_search)
    get_hits_object()["hits"] = page
    return flask.Response(msgspec.json.encode(document), content_type="application/json")
