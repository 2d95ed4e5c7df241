"""As much of Vault's transit engine as Pulumi needs to keep a stack's key there.

Each command on a stack with a passphrase spends a quarter of a second on deriving that key.
"""

import functools
import json
import os
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.shortcuts import SHORTCUTS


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


@functools.cache
def quick_secrets_provider():
    """Starts the vault, and puts the way to it in this process's environment."""
    if not SHORTCUTS:
        return "passphrase"
    server = ThreadingHTTPServer(("127.0.0.1", 0), Transit)
    server.keys = {}
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    os.environ.update(VAULT_SERVER_URL=url, VAULT_SERVER_TOKEN="tests")
    return "hashivault://tests"
