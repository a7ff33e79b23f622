"""The engine's URL, and the credentials that esrerank uses for its own requests."""

import base64
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from ..errors import InputError
from ..settings import DEFAULT_URL


@dataclass(frozen=True)
class Connection:
    """How to connect to the engine. It holds no socket."""

    url: str  # without credentials, so it is safe to print
    ca_certificates: str | None = field(default=None, repr=False)  # the CAs to trust, as PEM
    credentials: dict[str, str] = field(default_factory=dict, repr=False)  # as headers

    @classmethod
    def from_url(cls, url: str = DEFAULT_URL, ca_cert: str | Path | None = None) -> Self:
        """Parse `url`, and read the PEM file `ca_cert` and the credentials in the environment."""
        try:
            parts = parse_url(url if "://" in url else f"http://{url}")
        except LocationParseError:
            parts = parse_url("")
        has_extra_parts = parts.query or parts.fragment or "@" in (parts.path or "")
        if parts.scheme not in ("http", "https") or not parts.host or has_extra_parts:
            # The value is left out of the message, since it may contain a password.
            raise InputError(
                "the URL must look like http(s)://[user:password@]host[:port][/path], "
                "with any / ? # in the password percent-encoded"
            )
        is_https = parts.scheme == "https"
        port = parts.port or (443 if is_https else 80)
        return cls(
            parts._replace(auth=None, port=port).url.rstrip("/"),
            _read_ca_certificates(ca_cert) if ca_cert and is_https else None,
            _build_credential_headers(parts.auth),
        )

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the certificate and the host name, or None for http.

        It is not cached, since one created before gevent's patching would block the worker.
        """
        if not self.url.startswith("https"):
            return None
        context = ssl.create_default_context(cadata=self.ca_certificates)
        # Python 3.13 sets this flag. It rejects the CAs that Elasticsearch generated before
        # April 2025, which have no key usage extension.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    def describe_error(self, error: BaseException) -> str:
        """Return one line that names the URL and the root cause of the connection `error`."""
        while cause := error.__cause__:
            error = cause
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return f"cannot reach {self.url}: {reason}"


def _read_ca_certificates(ca_cert: str | Path) -> str:
    try:
        ssl.create_default_context(cafile=ca_cert)
        return Path(ca_cert).read_text("ascii", errors="ignore")  # comments may be in UTF-8
    except OSError as error:
        raise InputError(f"cannot read CAs from {ca_cert}: {error.strerror}") from error


def _build_credential_headers(url_userinfo: str | None) -> dict[str, str]:
    if api_key := _read_secret("ESRERANK_API_KEY"):
        return {"authorization": f"ApiKey {api_key}"}
    user, _, password = map(unquote, (url_userinfo or "").partition(":"))
    user = user or _read_secret("ESRERANK_USER")
    password = password or _read_secret("ESRERANK_PASSWORD")
    if not user:
        return {}
    token = base64.b64encode(f"{user}:{password}".encode()).decode()
    return {"authorization": f"Basic {token}"}


def _read_secret(variable: str) -> str:
    """Read the file that `{variable}_FILE` names, or else `variable` itself."""
    path = os.environ.get(f"{variable}_FILE")
    try:
        secret = Path(path).read_text("utf-8-sig") if path else os.environ.get(variable, "")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {variable}_FILE: {error}") from error
    if not secret.strip().isprintable():  # an HTTP library would quote it in its error message
        raise InputError(f"{variable} must be one line of text")
    return secret.strip()
