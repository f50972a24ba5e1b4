"""As much of a model hub as huggingface_hub needs, on loopback, for one revision of one model."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "tests/model"
REVISION = "release"
COMMIT = "5" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        revision = f"(?:{REVISION}|{COMMIT})"
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        if re.fullmatch(f"/api/models/{MODEL}/revision/{revision}", path):
            siblings = [{"rfilename": name} for name in files]
            self.reply(200, json.dumps({"id": MODEL, "sha": COMMIT, "siblings": siblings}).encode())
        elif re.fullmatch(f"/api/models/{MODEL}/tree/{revision}/?", path):
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in files.items()
            ]
            self.reply(200, json.dumps(tree).encode())
        elif (name := re.sub(f"^/{MODEL}/resolve/{revision}/", "", path)) in files:
            self.send_file(files[name])
        else:
            known = re.search(f"/{revision}(/|$)", path)
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound" if known else "RevisionNotFound"})

    do_HEAD = do_GET

    def send_file(self, data):
        headers = {"ETag": f'"{digest(data)}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.reply(206, data[int(span[1]) : int(span[2]) + 1], headers)
        else:
            self.reply(200, data, headers)

    def reply(self, status, body, headers=None):
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "Content-Length": len(body), **(headers or {})}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def digest(data):
    return hashlib.sha1(data).hexdigest()


@contextlib.contextmanager
def serve(folder):
    """Gives the value for HF_ENDPOINT."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
