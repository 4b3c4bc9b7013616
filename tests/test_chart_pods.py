"""The chart's pods and the example Jobs, started from their own manifests. No image is involved."""

import base64
import json
import signal
import subprocess

import pyarrow.parquet as pq
import pytest
import yaml
from harness import ROOT, Headrace, wait_until
from namespaces import Network
from pods import Kubelet, find, render
from services import program

ROWS, GROUPS = 2_000_000, 1000
SMALL = {"requests": {"cpu": "700m"}, "limits": {"memory": "1Gi"}}
VALUES = {
    "allowRoots": ["/data"],
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "shared"}}],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    "conf": {"headrace.partitions": 16},
    "executor": {"resources": SMALL},
}
# The hashes make the job last long enough to be interrupted.
SUMS = "SELECT id % 1000 AS k, count(*) AS n FROM __THIS__ WHERE sha2(sha2(string(id), 512), 512) > '' GROUP BY k"
FLOW = {
    "name": "sums",
    "input": {"kind": "parquet", "value": "/data/in"},
    "tasks": [{"stages": [{"sql": SUMS}]}],
    "output": {"kind": "parquet", "value": "/data/out"},
}


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path / "pods") as running:
        yield running


def manifest(kind, name, data):
    encode = (lambda text: base64.b64encode(text.encode())) if kind == "Secret" else str
    return {"kind": kind, "metadata": {"name": name}, "data": {key: encode(text) for key, text in data.items()}}


def install(network, values, *others):
    flow = manifest("ConfigMap", "headrace-flow", {"flow.yaml": json.dumps(FLOW)})
    kubelet = Kubelet(network, [*render(VALUES | values), flow, *others])
    conf = {"spark.sql.files.maxRecordsPerFile": ROWS // 16}
    Headrace(kubelet.claim("shared"), conf=conf).sql(
        f"INSERT OVERWRITE DIRECTORY 'in' USING parquet SELECT id FROM range({ROWS})"
    )
    kubelet.start_all()
    return kubelet


def start_example(kubelet, name, args=None):
    example = yaml.safe_load((ROOT / "k8s" / "examples" / name).read_text())
    pod = kubelet.schedule(example, kubelet.runs)
    pod.container["args"] = args or pod.container["args"]
    return kubelet.start(pod)


def output_of(kubelet, pod, status=0):
    assert pod.process.wait(240) == status, kubelet.log(pod)
    return kubelet.log(pod)


def assert_sums(kubelet):
    table = pq.read_table(kubelet.claim("shared") / "out").sort_by("k")
    assert table.to_pydict() == {"k": list(range(GROUPS)), "n": [ROWS // GROUPS] * GROUPS}


def pods_of(kubelet, component):
    return [pod for pod in kubelet.pods.values() if pod.container["name"] == component]


def wait_for_a_task(kubelet):
    wait_until(lambda: any("Task finished" in kubelet.log(pod) for pod in pods_of(kubelet, "executor")), seconds=120)


def roll(kubelet):
    """Replace every scheduler and executor, as their workloads' controllers would."""
    executors = pods_of(kubelet, "executor")
    # Frozen, so that the job cannot end before its scheduler does.
    for pod in executors:
        pod.process.send_signal(signal.SIGSTOP)
    for pod in reversed(pods_of(kubelet, "scheduler")):
        kubelet.stop(pod)
        kubelet.wait_until_ready(kubelet.start(pod))
    for pod in executors:
        pod.process.send_signal(signal.SIGCONT)
    for old in executors:
        kubelet.wait_until_ready(kubelet.start(kubelet.schedule(old.workload, kubelet.runs)))
        kubelet.stop(old)
        kubelet.remove(old)
    assert any("A job was resumed" in kubelet.log(pod) for pod in pods_of(kubelet, "scheduler"))


def test_the_default_release_runs_a_flow_through_a_restart(network):
    def run(*words, status=0):
        return output_of(kubelet, start_example(kubelet, "job.yaml", words), status)

    kubelet = install(network, {})
    job = run("submit", "/flow/flow.yaml", "--deploy-mode", "cluster").strip()
    wait_for_a_task(kubelet)
    roll(kubelet)
    run("jobs", "wait", job)
    assert_sums(kubelet)
    assert all("with 1 cores" in kubelet.log(pod) for pod in pods_of(kubelet, "executor"))

    for path in ("/var/run/secrets/headrace/token/token", "/var/run/secrets/headrace/tls", "/state/jobs"):
        assert "the cluster's own" in run("sql", "-e", f"SELECT * FROM text.`{path}`", status=2)


def test_a_release_with_etcd_loses_no_job_in_a_rolling_upgrade(network):
    kubelet = install(network, {"etcd": {"mode": "bundled"}, "scheduler": {"replicas": 2}})
    client = start_example(kubelet, "cronjob.yaml")
    wait_for_a_task(kubelet)
    roll(kubelet)
    output_of(kubelet, client)
    assert_sums(kubelet)


def test_a_release_uses_an_external_etcd_with_a_password(network, tmp_path):
    host, tls = network.add_host(), tmp_path / "etcd-tls"
    Headrace(tmp_path).run("certs", tls, "--host", host.ip)
    url = f"https://{host.ip}:2379"
    files = ["--cert-file", tls / "tls.crt", "--key-file", tls / "tls.key", "--data-dir", tmp_path / "etcd"]
    network.start(host, "etcd", [program("etcd"), *files, "--listen-client-urls", url, "--advertise-client-urls", url])
    control = [*host.enter, program("etcdctl"), "--endpoints", url, "--cacert", tls / "ca.crt", "--dial-timeout=60s"]
    for words in (
        "user add root:root-password",
        "user add batch:batch-password",
        "role add batch",
        "role grant-permission batch --prefix readwrite /headrace/batch/headrace",
        "user grant-role batch batch",
        "auth enable",
    ):
        subprocess.run([*control, "--command-timeout=60s", *words.split()], check=True, capture_output=True)

    external = {"endpoints": [url], "tlsSecret": "their-ca", "user": "batch", "passwordSecret": "their-password"}
    kubelet = install(
        network,
        {"etcd": {"mode": "external", "external": external}},
        manifest("Secret", "their-ca", {"ca.crt": (tls / "ca.crt").read_text()}),
        manifest("Secret", "their-password", {"password": "batch-password"}),
    )
    output_of(kubelet, start_example(kubelet, "job.yaml"))
    assert_sums(kubelet)
    assert "batch-password" not in json.dumps(find(kubelet.manifests, "StatefulSet", "headrace-scheduler"))
