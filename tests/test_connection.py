import base64
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from esrerank.engine.connection import Connection
from esrerank.errors import InputError

from .support.http import run_recording_proxy
from .support.running import run_command


def build_basic_headers(pair):
    return {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def test_credentials_leave_the_url():
    connection = Connection.from_url("https://me:p%2Fss@search.example/es/")
    assert connection.url == "https://search.example:443/es"
    assert connection.credentials == build_basic_headers("me:p/ss")
    assert "Basic" not in repr(connection)


def test_secrets_come_from_variables_or_files(monkeypatch, tmp_path):
    (tmp_path / "password").write_text("hunter2\n")
    monkeypatch.setenv("ESRERANK_USER", "me")
    monkeypatch.setenv("ESRERANK_PASSWORD_FILE", str(tmp_path / "password"))
    assert Connection.from_url("localhost:9200").credentials == build_basic_headers("me:hunter2")
    monkeypatch.setenv("ESRERANK_API_KEY", "abc")
    assert Connection.from_url().credentials == {"authorization": "ApiKey abc"}


@pytest.mark.parametrize(
    "url", ["ftp://me:hunter2@x", "http://me:hunter2/@x", "http://me:12#hunter2@x", "http://", ""]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="URL must look like") as error:
        Connection.from_url(url)
    assert "hunter2" not in str(error.value)


def issue_certificate(name, key, issuer, issuer_key, extension):
    """Return a PEM certificate with `extension` and key identifiers, but no key usage."""
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, issuer))
    now = datetime.now(UTC)
    validity = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *validity)
    for identifier in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ):
        builder = builder.add_extension(identifier, critical=False)
    certificate = builder.add_extension(extension, critical=subject == issuer).sign(
        issuer_key, SHA256()
    )
    return certificate.public_bytes(Encoding.PEM)


def test_a_ca_without_key_usage_verifies_with_the_defaults_of_python_3_13(
    engine, sample, secure, tmp_path, monkeypatch
):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_path, server_path = tmp_path / "old-ca.pem", tmp_path / "server.pem"
    constraints = x509.BasicConstraints(ca=True, path_length=None)
    ca_path.write_bytes(issue_certificate("ca", ca_key, "ca", ca_key, constraints))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    server_path.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        + issue_certificate("node", key, "ca", ca_key, names)
    )
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(server_path)
    create_default_context = ssl.create_default_context

    def create_strict_context(**options):
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    with run_recording_proxy(engine.url, server_context) as server:
        for command in (["search", "refund"], ["status"]):  # each has its own HTTP client
            arguments = [*command, "--index", sample, "--url", server.url, "--ca-cert"]
            assert run_command(*arguments, ca_path).status == 0
            result = run_command(*arguments, secure.ca)
            assert "certificate verify failed" in result.out + result.err
