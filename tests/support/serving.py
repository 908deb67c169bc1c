"""A running `joinbench serve`, and a webhook on loopback for its alerts."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

from tests.support.servers import wait_for


@contextmanager
def http_server(answer):
    """On loopback. `answer` is given each request and its content. Gives the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))

        do_GET = do_PATCH = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def webhook():
    """Gives its URL, and the list of documents that it has taken, each with its query's fields.

    It refuses any to /broken, the first to /flaky, and never answers one to /silent.
    """
    received, paths, over = [], [], threading.Event()

    def answer(request, content):
        paths.append(path := request.path)
        if path.startswith("/silent"):
            over.wait()
            return
        is_refused = path.startswith("/broken") or (path == "/flaky" and paths.count(path) == 1)
        if not is_refused:
            read = {
                "application/json": json.loads,
                "application/x-www-form-urlencoded": parse_qsl,
            }.get(request.headers["Content-Type"], lambda text: {"raw": text} if text else {})
            received.append(dict(read(content.decode())) | dict(parse_qsl(urlsplit(path).query)))
        request.send_response(500 if is_refused else 200)
        request.end_headers()

    with http_server(answer) as url:
        try:
            yield url, received
        finally:
            over.set()


@contextmanager
def relay(api_url):
    """A way to Prefect's API. Gives its URL, and an event that cuts it while it is set."""
    is_cut = threading.Event()

    def answer(request, content):
        if not is_cut.is_set():
            url = api_url.removesuffix("/api") + request.path
            reply = client.request(request.command, url, content=content, headers=json_type)
            request.send_response(reply.status_code)
            request.end_headers()
            request.wfile.write(reply.content)

    json_type = {"Content-Type": "application/json"}
    with httpx.Client(trust_env=False, timeout=60) as client, http_server(answer) as url:
        yield f"{url}/api", is_cut


def add_block(name, url):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    document = {"subject": "{{subject}}", "body": "{{body}}"}
    block = CustomWebhookNotificationBlock(name=name, url=url, json_data=document)
    block.save(name, overwrite=True)
    return block


class Service:
    """Talks to it as a user's script would: by Prefect's REST API, with Prefect's retries."""

    def __init__(self, process, home):
        from prefect.client.base import PrefectHttpxSyncClient

        self.process, self.home, self.said = process, home, ""
        while "Ctrl-C" not in self.said:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            self.said += line
        self.ui = re.search(r"UI +(\S+)", self.said)[1]
        self.url = re.search(r"PREFECT_API_URL=(\S+)", self.said)[1]
        self.password = (home / "serve/password").read_text().strip()
        login = tuple(self.password.split(":"))
        self._http = PrefectHttpxSyncClient(
            base_url=self.url, auth=login, trust_env=False, timeout=120
        )

    def get(self, path):
        return self._http.get(path).json()

    def post(self, path, **document):
        reply = self._http.post(path, json=document)
        return reply.json() if reply.content else None

    def delete(self, path):
        self._http.delete(path)

    def deployment(self, name):
        return self.get(f"/deployments/name/joinbench/{name}")

    def start(self, name, run_name=None, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters, **({"name": run_name} if run_name else {}))[
            "id"
        ]

    def flow_runs(self, **wanted):
        return self.post("/flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    def artifacts(self, flow_run_id):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run_id]}})
        return {artifact["key"]: artifact for artifact in found}

    def logs(self, flow_run_id):
        found = self.post("/logs/filter", logs={"flow_run_id": {"any_": [flow_run_id]}})
        return "\n".join(entry["message"] for entry in found)

    def until(self, condition, what):
        """Slowly, since the server shares two cores with the runs."""
        return wait_for(condition, what, timeout_s=400, pause_s=0.4)

    def ended(self, flow_run_id):
        def state():
            found = self.get(f"/flow_runs/{flow_run_id}")["state"]
            return found["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and found

        return self.until(state, "the flow run to end")
