"""What an operator's tools do: call the HTTP API, and read the metrics."""

import json
import urllib.error
import urllib.request

from harness import TOKEN, wait_until

SLOW_HASH = "sha2(sha2(CAST({} AS STRING), 512), 512)"
ENDLESS = f"SELECT max({SLOW_HASH.format('id')}) FROM range(100000000000)"


def request(url, method="GET", body=None, token=TOKEN, headers=None):
    """The status, headers and text of a reply. A `body` that is not bytes is sent as JSON."""
    headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    if body is not None and not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method), timeout=120)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.headers, reply.read().decode()


class Api:
    def __init__(self, http):
        self.http = http

    def call(self, path, method="GET", body=None, status=200):
        got, _, text = request(f"{self.http}/api/v1/{path}", method, body)
        assert got == status, text
        return json.loads(text)

    def submit(self, sql=None, partitions=None, **fields):
        fields |= {"sql": sql} if sql else {}
        fields |= {"conf": {"headrace.partitions": partitions}} if partitions else {}
        return self.call("jobs", "POST", fields, status=202)["id"]

    def wait(self, job):
        return self.call(f"jobs/{job}?wait=100")

    def rows(self, job):
        """Those of a job that must succeed."""
        ended = self.wait(job)
        assert ended["state"] == "succeeded", ended
        return [json.loads(line) for line in request(f"{self.http}/api/v1/jobs/{job}/output")[2].splitlines()]

    def kill(self, job):
        return self.call(f"jobs/{job}/kill", "POST")

    def log(self, job):
        return "\n".join(self.call(f"jobs/{job}/logs")["lines"])

    def stages(self, job):
        return [stage for query in self.call(f"jobs/{job}/detail")["queries"] for stage in query["stages"]]

    def tasks(self, job, state=None):
        return [task for stage in self.stages(job) for task in stage["tasks"] if state in (None, task["state"])]

    def start_endless(self, partitions=1, **fields):
        job = self.submit(ENDLESS, partitions, **fields)
        wait_until(lambda: self.tasks(job, "running"))
        return job

    def metric(self, name):
        lines = request(f"{self.http}/metrics", token=None)[2].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"headrace_{name} ")), 0)
