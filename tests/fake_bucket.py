"""As much of Cloud Storage's JSON API as gcsfs and TensorStore call, in memory, on loopback."""

import email
import itertools
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Bucket(ThreadingHTTPServer):
    """It is called `runs`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.uploads = {}, {}
        self.versions, self.lock = itertools.count(1), threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def environment(self):
        """Points every client here, and leaves none a reason to look for credentials elsewhere."""
        address = f"127.0.0.1:{self.server_port}"
        return dict.fromkeys(
            ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address
        ) | {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS_TOKEN": "anon",
            "EPATH_USE_TF": "false",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up
            super().handle_error(request, address)

    def describe(self, name):
        content, version = self.objects[name]
        sizes = {"size": str(len(content)), "generation": str(version), "metageneration": "1"}
        return {"kind": "storage#object", "bucket": "runs", "name": name, **sizes}

    def store(self, name, content):
        self.objects[name] = content, next(self.versions)
        return 200, self.describe(name)

    def listing(self, prefix="", delimiter=None, **_):
        names = sorted(name for name in self.objects if name.startswith(prefix))
        nested = {n for n in names if delimiter and "/" in n[len(prefix) :]}
        return 200, {
            "kind": "storage#objects",
            "items": [self.describe(name) for name in names if name not in nested],
            "prefixes": sorted({n[: n.index("/", len(prefix)) + 1] for n in nested}),
        }

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if path.startswith("/batch"):
            return self.delete_all(body.decode())
        if not (found := re.search("/b/runs(/o)?(?:/|$)([^/]*)(?:/moveTo/o/(.*))?", path)):
            return 404, {"error": {"code": 404, "message": "There is no such bucket."}}
        name = unquote(found[2]) or query.get("name")
        if not found[1]:
            return 200, {"kind": "storage#bucket", "name": "runs"}
        version = str(self.objects.get(name, (b"", 0))[1])
        if query.get("ifGenerationMatch", version) != version:
            return 412, {}
        if path.startswith("/upload"):
            return self.upload(name, query, headers, body)
        if not name:
            return self.listing(**query)
        if name not in self.objects:
            return 404, {"error": {"code": 404, "message": "Not found."}}
        if query.get("ifGenerationNotMatch") == version:
            return 304, b""
        if method == "DELETE":
            del self.objects[name]
            return 204, b""
        content = self.objects[name][0]
        if found[3]:
            return self.store(unquote(found[3]), self.objects.pop(name)[0])
        if query.get("alt") != "media":
            return 200, self.describe(name)
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", "bytes=0-")).groups()
        span = range(len(content))[
            int(first or f"-{last}") : int(last) + 1 if first and last else None
        ]
        about = {"x-goog-generation": version}
        if "Range" not in headers:
            return 200, content, about
        about["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{len(content)}"
        return 206, content[span.start : span.stop], about

    def upload(self, name, query, headers, body):
        if "upload_id" in query:
            return self.store(self.uploads.pop(query["upload_id"]), body)
        if query["uploadType"] == "resumable":
            self.uploads[number := str(next(self.versions))] = name or json.loads(body)["name"]
            address = f"http://{headers['Host']}/upload/storage/v1/b/runs/o?upload_id={number}"
            return 200, {}, {"Location": address}
        if query["uploadType"] == "multipart":
            head = f"Content-Type: {headers['Content-Type']}\n\n".encode()
            about, content = email.message_from_bytes(head + body).get_payload()
            name, body = json.loads(about.get_payload())["name"], content.get_payload(decode=True)
        return self.store(name, body)

    def delete_all(self, body):
        parts = [
            f"--end\r\nContent-ID: <response-{part}>\r\n\r\n"
            f"HTTP/1.1 {self.answer('DELETE', url, {}, b'')[0]} Done\r\n\r\n"
            for part, url in re.findall(r"Content-ID: <(.*?)>.*?DELETE (\S+)", body, re.DOTALL)
        ]
        return (
            200,
            f"{''.join(parts)}--end--".encode(),
            {"Content-Type": "multipart/mixed; boundary=end"},
        )


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, *more = self.server.answer(self.command, self.path, self.headers, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for header in (usual | dict(*more)).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass
