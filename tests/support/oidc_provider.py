"""An OpenID Connect provider on loopback. It requires the client's secret and PKCE, and takes each code once."""

import json
import secrets
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet

CLIENT_ID, CLIENT_SECRET = "lookback", "client-secret"


class OidcTestProvider(ThreadingHTTPServer):
    """It approves every sign-in at once. The ID token has `claims`, and is signed with `signing_key`.

    A claim of None is omitted, and so is the signature if `signing_key` is None. `metadata` overrides
    the discovery document.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.signing_key = self.published_key = generate_signing_key()
        self.claims, self.metadata, self.requests_by_code = {}, {}, {}

    def get_environment(self, groups):
        values = {"ISSUER": self.issuer, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET, "GROUPS": groups}
        return {f"LOOKBACK_OIDC_{name}": value for name, value in values.items()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, provider = urlsplit(self.path), self.server
        if url.path == "/authorize":
            request, code = dict(parse_qsl(url.query)), secrets.token_hex()
            provider.requests_by_code[code] = request
            self._send_json(
                303, {}, f"{request['redirect_uri']}?{urlencode({'code': code, 'state': request['state']})}"
            )
        elif url.path == "/keys":
            self._send_json(200, KeySet([provider.published_key]).as_dict(private=False))
        else:
            paths = {
                "issuer": "",
                "authorization_endpoint": "/authorize",
                "token_endpoint": "/token",
                "jwks_uri": "/keys",
            }
            metadata = {name: provider.issuer + path for name, path in paths.items()}
            self._send_json(
                200, metadata | {"id_token_signing_alg_values_supported": ["ES256", "none"]} | provider.metadata
            )

    def do_POST(self):
        provider, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        request = provider.requests_by_code.pop(form["code"], {})
        # RFC 7636, section 4.6.
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
        expected = {"code_challenge": challenge, "code_challenge_method": "S256", "redirect_uri": form["redirect_uri"]}
        authorization = f"Basic {b64encode(f'{CLIENT_ID}:{CLIENT_SECRET}'.encode()).decode()}"
        if self.headers["Authorization"] != authorization or not expected.items() <= request.items():
            return self._send_json(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": provider.issuer, "sub": "1", "aud": CLIENT_ID, "iat": now, "exp": now + 600}
        claims |= {"nonce": request["nonce"]} | provider.claims
        claims = {name: value for name, value in claims.items() if value is not None}
        if key := provider.signing_key:
            id_token = jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key)
        else:
            parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
            id_token = "".join(f"{urlsafe_b64encode(part).rstrip(b'=').decode()}." for part in parts)
        return self._send_json(200, {"access_token": "unused", "token_type": "Bearer", "id_token": id_token})

    def _send_json(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


def generate_signing_key(key_id="first"):
    return ECKey.generate_key("P-256", {"kid": key_id})


@contextmanager
def run_oidc_provider():
    with OidcTestProvider() as provider:
        Thread(target=provider.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
