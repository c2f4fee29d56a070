"""As much of the Hugging Face hub's HTTP interface as its client needs to fetch a dataset."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

ROUTE = re.compile(
    r"(/api)?/datasets/(?P<dataset>[^/]+/[^/]+)/(?P<action>revision|tree|resolve)"
    r"/(?P<revision>[^/]+)/?(?P<file>.*)"
)


def sha(content):
    return hashlib.sha1(content).hexdigest()


class MockHub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # for each dataset, the commit and files of each branch and commit
        self.token = None  # if set, every dataset is gated
        self.refused = set()  # files that cannot be had
        self.requests = 0
        self.downloads = []

    def push(self, files, branch="main", dataset="lab/set"):
        files = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        commit = sha(repr((branch, files)).encode())
        revisions = self.revisions.setdefault(dataset, {})
        for name in (branch, commit, commit[:7]):
            revisions[name] = commit, files
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        if not (route := ROUTE.fullmatch(urlsplit(self.path).path)):
            return self.answer(404)
        dataset, action, revision, file = map(unquote, route.groupdict().values())
        if dataset not in hub.revisions:
            return self.refuse(401, "RepoNotFound")
        if revision not in hub.revisions[dataset]:
            return self.refuse(404, "RevisionNotFound")
        commit, files = hub.revisions[dataset][revision]
        if action == "revision":
            return self.answer(200, json.dumps({"id": dataset, "sha": commit}).encode())
        if action == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": sha(content)}
                for name, content in files.items()
            ]
            return self.answer(200, json.dumps(tree).encode())

        # Anyone may list a gated dataset and read its card.
        is_allowed = not hub.token or self.headers["Authorization"] == f"Bearer {hub.token}"
        if not is_allowed and file != "README.md":
            return self.refuse(401, "GatedRepo")
        if file in hub.refused:
            return self.answer(403, headers={"X-Error-Message": "Over the quota"})
        if self.command == "GET":
            hub.downloads.append(file)
        self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": sha(files[file])})

    do_HEAD = do_GET

    def refuse(self, status, code):
        self.answer(status, headers={"X-Error-Code": code})

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for header in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
