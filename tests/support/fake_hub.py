"""The part of Hugging Face's API that Berth uses, on loopback, with faults on demand."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from hollow_gguf import Hollow

PAGE_SIZE = 3


def is_large(path):
    """Whether it is in LFS. A "small" GGUF is kept in git itself."""
    return path.endswith((".gguf", ".safetensors")) and "small" not in path


def checksum(path, content):
    if isinstance(content, Hollow):
        return hashlib.sha256(content.start).hexdigest()
    if is_large(path):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Seen:
    path: str
    token: str | None
    range: str | None

    @property
    def is_for_header(self):
        """A download's range, if it has one, is open at the end."""
        return bool(self.range) and not self.range.endswith("-")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer_content(self, content, only=None):
        """Honours a range. With `only`, breaks off after that many bytes."""
        wanted = self.headers.get("Range")
        first, last = (wanted or "bytes=0-").removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(content)) + 1, len(content))
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"} if wanted else {}
        part = content[start:end]
        self.answer(206 if wanted else 200, part[:only], headers, len(part))

    def do_GET(self):
        self.server.hub.handle(self)


class FakeHub:
    """Like the real hub, it redirects large files to another server, here on another port."""

    def __init__(self, home):
        self.home = home  # HF_HOME
        self.heads = {}
        self.commits = {}
        self.gated = {}  # The token that each gated repository wants.
        self.listed_sizes = {}
        self.seen = []
        # Each fault answers one request in the hub's place.
        self.api_faults = []  # fault(request)
        self.file_faults = []  # fault(request, content)
        self.header_faults = []  # The same, for the requests that read a header.
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        self.pages_url = self.url
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, files):
        revision = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[revision] = files
        self.heads[repository] = revision
        return revision

    def cache(self, path, content):
        """Puts a file of the repository o/m where the hub's own tools cache it."""
        blob = self.home / "hub/models--o--m/blobs" / checksum(path, content)
        blob.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(content)
        return blob

    def downloads(self):
        return [s for s in self.seen if s.path.startswith("/storage/") and not s.is_for_header]

    def header_bytes(self):
        """How far into a file any request for a header has reached."""
        return max(
            (int(s.range.split("-")[1]) + 1 for s in self.seen if s.is_for_header), default=0
        )

    def handle(self, request):
        url = urlsplit(request.path)
        path = unquote(url.path)
        token = request.headers.get("Authorization")
        seen = Seen(path, token, request.headers.get("Range"))
        self.seen.append(seen)
        match path.split("/")[1:]:
            case ["api", *_] if self.api_faults:
                self.api_faults.pop(0)(request)
            case ["api", "models", owner, name, *_] if f"{owner}/{name}" not in self.heads:
                request.answer(404 if token else 401)
            case ["api", "models", owner, name, "revision", "main"]:
                request.answer(200, json.dumps({"sha": self.heads[f"{owner}/{name}"]}).encode())
            case ["api", "models", _, _, "tree", revision]:
                self.list_files(request, path, revision, parse_qs(url.query))
            case [owner, name, "resolve", revision, *parts]:
                wanted = self.gated.get(f"{owner}/{name}")
                file = "/".join(parts)
                if wanted and token != f"Bearer {wanted}":
                    request.answer(403 if token else 401, headers={"X-Error-Code": "GatedRepo"})
                elif is_large(file):
                    location = f"{self.storage_url}/storage/{revision}/{quote(file)}"
                    request.answer(302, headers={"Location": location})
                else:
                    request.answer_content(self.commits[revision][file])
            case ["storage", revision, *parts]:
                faults = self.header_faults if seen.is_for_header else self.file_faults
                send = faults.pop(0) if faults else Handler.answer_content
                send(request, self.commits[revision]["/".join(parts)])

    def list_files(self, request, path, revision, query):
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder.gguf"}]
        for file, content in self.commits[revision].items():
            size = self.listed_sizes.get(file, len(content))
            entry = {"type": "file", "oid": checksum(file, content), "size": size, "path": file}
            if is_large(file):
                entry |= {"oid": "1" * 40, "lfs": {"oid": entry["oid"], "size": size}}
            if "/" not in file or query["recursive"] == ["true"]:
                entries.append(entry)
        start = int(query.get("cursor", [0])[0])
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.pages_url}{path}?recursive=true&cursor={end}>; rel="next"'}
        request.answer(200, json.dumps(entries[start:end]).encode(), link if entries[end:] else {})


@pytest.fixture
def hub(berth, tmp_path):
    """A hub that `berth` pulls from, with none of the user's tokens or cached files."""
    home = tmp_path / "huggingface"
    home.mkdir()
    fake = FakeHub(home)
    berth.env = {name: value for name, value in berth.env.items() if not name.startswith("HF_")}
    berth.env |= {"HF_ENDPOINT": fake.url + "/", "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
    yield fake
    fake.close()
