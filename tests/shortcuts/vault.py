"""As much of Vault's transit engine as Pulumi needs to keep a stack's key there.

Each command on a stack with a passphrase spends a quarter of a second on deriving that key.
"""

import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROVIDER = "hashivault://tests"


class Transit(BaseHTTPRequestHandler):
    def do_PUT(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/v1/transit/encrypt/"):
            answer = {"ciphertext": secrets.token_hex()}
            self.server.keys[answer["ciphertext"]] = asked["plaintext"]
        else:
            answer = {"plaintext": self.server.keys[asked["ciphertext"]]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": answer}).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def vault():
    """Yield the environment that leads Pulumi to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Transit) as server:
        server.keys = {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            yield {"VAULT_SERVER_URL": url, "VAULT_SERVER_TOKEN": "tests"}
        finally:
            server.shutdown()
