"""The Helm chart: what it renders, and its life on a real API server with its controller manager."""

import base64
import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
from harness import ROOT, Headrace, wait_until
from pods import CHART, find, helm, render
from services import free_port, program, server

HIGHLY_AVAILABLE = {"etcd": {"mode": "bundled"}, "scheduler": {"replicas": 3}}
CONTROLLERS = "deployment,replicaset,statefulset,job,cronjob,serviceaccount,garbagecollector,pvc-protection,disruption"


class Kubernetes:
    def __init__(self, folder):
        self.env = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}

    def kubectl(self, *words, check=True):
        done = subprocess.run([program("kubectl"), *map(str, words)], env=self.env, capture_output=True, text=True)
        assert not check or (done.returncode == 0 and "Warning" not in done.stderr), done.stderr
        return done

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output", "json").stdout)["items"]

    def pods(self):
        """How many there are of each container's name. With no kubelet they stay pending."""
        names = [pod["spec"]["containers"][0]["name"] for pod in self.items("pods")]
        return {name: names.count(name) for name in names}

    def secrets(self):
        return {item["metadata"]["name"]: item["data"] for item in self.items("secrets") if "helm" not in item["type"]}

    def helm(self, *words, values=None):
        done = helm(*words, values=values, env=self.env)
        assert done.returncode == 0 and "violate" not in done.stderr, done.stderr


@pytest.fixture
def kubernetes(tmp_path):
    """Its current namespace enforces the restricted pod-security level."""
    client, peer, port, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    Headrace(tmp_path).run("certs", "tls")
    (tmp_path / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    tls, store, peers = tmp_path / "tls", f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    etcd = [program("etcd"), f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api = [program("kube-apiserver"), f"--etcd-servers={store}", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    api += [f"--tls-cert-file={tls}/tls.crt", f"--tls-private-key-file={tls}/tls.key", "--advertise-address=127.0.0.1"]
    api += ["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--authorization-mode=RBAC"]
    api += [f"--token-auth-file={tmp_path}/tokens.csv", "--service-account-issuer=test"]
    api += [f"--service-account-key-file={tls}/tls.crt", f"--service-account-signing-key-file={tls}/tls.key"]
    cluster = Kubernetes(tmp_path)
    kubeconfig = {
        "clusters": [
            {"name": "t", "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls/ca.crt"}}
        ],
        "users": [{"name": "t", "user": {"token": token}}],
        "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t", "namespace": "batch"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig | {"current-context": "t"}))
    with ExitStack() as stack:
        for name, command, listens in (("etcd", etcd, client), ("api", api, port)):
            (tmp_path / name).mkdir()
            stack.enter_context(server(command, listens, tmp_path / name))
        wait_until(lambda: cluster.kubectl("get", "--raw", "/readyz", check=False).returncode == 0, seconds=240)
        manager = [program("kube-controller-manager"), f"--kubeconfig={tmp_path}/kubeconfig", "--secure-port=0"]
        log = stack.enter_context(open(tmp_path / "manager.log", "wb"))
        manager = subprocess.Popen([*manager, "--leader-elect=false", f"--controllers={CONTROLLERS}"], stderr=log)
        stack.enter_context(manager)
        stack.callback(manager.kill)
        cluster.kubectl("create", "namespace", "batch")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        cluster.kubectl("label", "namespace", "batch", *levels)
        yield cluster


def test_the_chart_installs_upgrades_and_uninstalls(kubernetes):
    def wait_for_pods(**counts):
        wait_until(lambda: kubernetes.pods() == counts, seconds=180)

    kubernetes.helm("install", "headrace", CHART)
    wait_for_pods(scheduler=1, executor=2)
    first = kubernetes.secrets()
    assert len(base64.b64decode(first["headrace-token"]["token"])) == 48

    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/batch"}
    values = HIGHLY_AVAILABLE | {"serviceAccount": {"annotations": role}, "autoscaling": {"mode": "hpa"}}
    kubernetes.helm("upgrade", "headrace", CHART, values=values)
    wait_until(lambda: {"scheduler": 3, "etcd": 3}.items() <= kubernetes.pods().items(), seconds=180)
    second = kubernetes.secrets()
    assert first.items() < second.items()
    assert role.items() <= find(kubernetes.items("sa"), "ServiceAccount", "headrace")["metadata"]["annotations"].items()
    assert [len(kubernetes.items(kind)) for kind in ("pdb", "networkpolicies", "hpa")] == [3, 3, 1]

    # A new name needs a new certificate, but no client needs a new CA or token.
    values |= {"tls": {"extraHosts": ["batch.example.com"]}, "executor": {"scratch": {"storageClassName": "fast"}}}
    kubernetes.helm("upgrade", "headrace", CHART, values=values)
    third = kubernetes.secrets()
    assert [name for name in second if second[name] != third[name]] == ["headrace-node"]
    assert third["headrace-node"]["ca.crt"] == first["headrace-node"]["ca.crt"]

    resized = values | {"etcd": {"mode": "bundled", "bundled": {"replicas": 5}}}
    assert "must stay 3" in helm("upgrade", "headrace", CHART, values=resized, env=kubernetes.env).stderr

    kubernetes.helm("uninstall", "headrace")
    wait_for_pods()
    wait_until(lambda: not kubernetes.items("secrets,services,pvc,pdb,networkpolicies,hpa,statefulsets,deployments"))

    kubernetes.kubectl("create", "--filename", ROOT / "k8s" / "examples")
    kubernetes.kubectl("create", "job", "tonight", "--from", "cronjob/headrace-nightly")
    wait_for_pods(submit=2, headrace=1)


def executor_args(manifests):
    return find(manifests, "Deployment", "headrace-executor")["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("resources", "flags"),
    [
        ({}, ["--cores=2", "--memory=3481m"]),
        ({"limits": {"cpu": "3500m", "memory": "1.5G"}}, ["--cores=4", "--memory=1215m"]),
        ({"requests": {"cpu": 0.5}, "limits": {"memory": "2Ti"}}, ["--cores=1", "--memory=1782579m"]),
    ],
)
def test_resources_set_cores_and_memory(resources, flags):
    assert set(flags) <= set(executor_args(render({"executor": {"resources": resources}})))


def test_settings_reach_the_pods_as_they_were_written():
    conf = {"rows": 10_000_000, "flag": True, "text": 'a: "b" #c', "db.password": "$(FROM_A_SECRET)"}
    given = {"--conf=rows=10000000", "--conf=flag=true", '--conf=text=a: "b" #c', "--conf=db.password=$(FROM_A_SECRET)"}
    assert given <= set(executor_args(render({"conf": conf})))


def test_keda_asks_every_scheduler_and_owns_the_replica_count():
    manifests = render(HIGHLY_AVAILABLE | {"autoscaling": {"mode": "keda"}})
    scaled = find(manifests, "ScaledObject", "headrace-executor")["spec"]
    assert scaled["minReplicaCount"] == 0
    assert [(trigger["metadata"]["url"], trigger["metadata"]["targetValue"]) for trigger in scaled["triggers"]] == [
        (f"https://headrace-scheduler-{number}.headrace-schedulers.batch.svc.cluster.local:4040/metrics.json", "2")
        for number in range(3)
    ]
    assert "replicas" not in find(manifests, "Deployment", "headrace-executor")["spec"]


def test_no_network_rule_admits_everybody():
    manifests = render(HIGHLY_AVAILABLE | {"networkPolicy": {"clients": []}})
    rules = [rule for found in manifests if found["kind"] == "NetworkPolicy" for rule in found["spec"]["ingress"]]
    assert sorted(rule["ports"][0]["port"] for rule in rules) == [2379, 2380, 7177, 7178]
    assert all(rule["from"] and all(peer["podSelector"]["matchLabels"] for peer in rule["from"]) for rule in rules)


def test_existing_secrets_replace_the_generated_ones():
    manifests = render({"token": {"existingSecret": "our-token"}, "tls": {"existingSecret": "our-tls"}})
    assert not [found for found in manifests if found["kind"] == "Secret"]
    volumes = find(manifests, "Deployment", "headrace-executor")["spec"]["template"]["spec"]["volumes"]
    assert [volume["secret"]["secretName"] for volume in volumes if "secret" in volume] == ["our-tls", "our-token"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"executors": {"replicas": 3}}, "executors"),
        ({"executor": {"resources": {"limits": {"memory": "4g"}}}}, "memory"),
        ({"executor": {"resources": {"limits": {"memory": "200Mi"}}}}, "needs 256"),
        ({"scheduler": {"replicas": 2}}, "needs etcd"),
        ({"etcd": {"mode": "external"}}, "etcd.external.endpoints"),
        ({"etcd": {"mode": "external", "external": {"endpoints": ["http://etcd:2379"], "tlsSecret": "a"}}}, "https"),
        ({"conf": {"spark.hadoop.fs.s3a.secret.key": "hush"}}, "Put it in a Secret"),
        ({"allowRoots": ["data"]}, "allowRoots"),
    ],
)
def test_wrong_values_are_refused(values, cause):
    done = helm("template", "headrace", CHART, values=values)
    assert done.returncode == 1 and cause in done.stderr
