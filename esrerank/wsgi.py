"""The proxy for any WSGI server, configured by ESRERANK_* variables: `gunicorn esrerank.wsgi`."""

from .commands.serve import serve
from .proxy.app import create_app

_options = serve.make_context("serve", []).params
for _server_option in ("bind", "workers", "no_check"):
    del _options[_server_option]

application = create_app(**_options)
