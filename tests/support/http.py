"""An HTTP client, and a proxy that records requests to the engine and injects faults."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

JSON = {"Content-Type": "application/json"}


class Http:
    def __init__(self, url):
        self.url = url

    def __call__(self, method, target, body=None, headers=None, **options):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with urllib3.connection_from_url(self.url, retries=False, timeout=60) as pool:
            request_headers = (JSON if data else {}) | (headers or {})
            return pool.urlopen(
                method, target, data, request_headers, assert_same_host=False, **options
            )

    def search(self, index, body, query=""):
        response = self("POST", f"/{index}/_search{query}", body)
        assert response.status == 200, response.data
        return response.json()

    def ids(self, index, body, query=""):
        return [hit["_id"] for hit in self.search(index, body, query)["hits"]["hits"]]


def build_match_body(text, field="question", **options):
    return {"query": {"match": {field: text}}, **options}


def encode_ndjson(*lines):
    return b"".join(json.dumps(line).encode() + b"\n" for line in lines)


@dataclass
class RecordedRequest:
    """One request that reached the recording proxy."""

    method: str
    target: str
    headers: dict
    body: bytes
    engine: Http

    def forward(self):
        excluded_headers = ("host", "content-length", "accept-encoding")
        headers = {
            name.title(): value
            for name, value in self.headers.items()
            if name not in excluded_headers
        }
        response = self.engine(self.method, self.target, self.body or None, headers)
        response_headers = {
            key: value for key, value in response.headers.items() if key.lower() != "content-length"
        }
        return response.status, response_headers, response.data


def make_error_response(status, reason="a fault"):
    return status, JSON, json.dumps({"error": {"reason": reason}, "status": status}).encode()


@contextmanager
def run_recording_proxy(engine_url, ssl_context=None):
    """Yield a server that appends each RecordedRequest to `.calls` and passes it to `.handle`.

    `.handle` returns (status, headers, body), or None to close the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        def serve_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            request = RecordedRequest(self.command, self.path, headers, body, Http(engine_url))
            server.calls.append(request)
            if response := server.handle(request):
                status, headers, body = response
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = serve_request

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.calls, server.handle = [], RecordedRequest.forward
        server.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forward_as_elasticsearch(request):
    """Forward `request` with the media type checks and headers that only Elasticsearch has."""
    accept, content = request.headers.get("accept", ""), request.headers.get("content-type", "")
    if "," in content:
        return make_error_response(406, f"Content-Type header [{content}] is not supported")
    accept = accept.partition(",")[0]
    if (
        request.body
        and accept.partition("compatible-with")[2] != content.partition("compatible-with")[2]
    ):
        return make_error_response(
            400, "Accept and Content-Type must have the same compatible version"
        )
    for name in {"accept", "content-type"} & request.headers.keys():
        request.headers[name] = (
            request.headers[name].replace("vnd.elasticsearch+", "").partition(";")[0]
        )
    status, headers, body = request.forward()
    headers = {name.title(): value for name, value in headers.items()}
    if "compatible-with" in accept:
        headers["Content-Type"] = accept
    return status, headers | {"X-Elastic-Product": "Elasticsearch"}, body
