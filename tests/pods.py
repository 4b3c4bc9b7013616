"""Stands in for a kubelet: runs the pods of rendered manifests as processes, with no image.

Each pod has its own address and a read-only root, which holds the system's libraries, the program and the pod's
volumes. Its command, variables, secrets and probes all come from its manifest. Services become lines in /etc/hosts.
"""

import base64
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from harness import BINARY, ROOT, wait_until
from namespaces import Host
from services import program

CHART = ROOT / "k8s" / "headrace"
ENTRYPOINT = "/usr/local/bin/headrace"
SYSTEM = [name for name in ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/proc", "/dev") if Path(name).exists()]
# Takes the root, then triples of source, target and `ro` or `rw`.
MOUNT = """
root=$1; shift; mount --bind "$root" "$root"
while [ $# -gt 0 ]; do
    if [ -d "$1" ]; then mkdir -p "$root$2"; else mkdir -p "$(dirname "$root$2")"; touch "$root$2"; fi
    mount --rbind "$1" "$root$2"
    [ "$3" = rw ] || mount -o remount,bind,ro "$root$2"
    shift 3
done
mount -o remount,bind,ro "$root"
"""
# As a kubelet does, it checks no certificate.
PROBE = """
import ssl, sys, urllib.request as r
r.build_opener(r.ProxyHandler({}), r.HTTPSHandler(context=ssl._create_unverified_context())).open(sys.argv[1], timeout=10)
"""


def helm(*words, values=None, **options):
    command = [program("helm"), *map(str, words), *([] if values is None else ["--values", "-"])]
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True, **options)


def render(values, namespace="batch"):
    done = helm("template", "headrace", CHART, "--namespace", namespace, values=values)
    assert done.returncode == 0, done.stderr
    return [manifest for manifest in yaml.safe_load_all(done.stdout) if manifest]


def find(manifests, kind, name):
    return next(found for found in manifests if (found["kind"], found["metadata"]["name"]) == (kind, name))


@dataclass
class Pod:
    name: str
    workload: dict
    template: dict
    host: Host
    process: subprocess.Popen | None = None

    @property
    def container(self):
        (container,) = self.template["spec"]["containers"]
        return container


class Kubelet:
    def __init__(self, network, manifests, namespace="batch"):
        self.network, self.manifests, self.namespace = network, list(manifests), namespace
        self.folder, self.pods, self.runs = network.folder, {}, 0
        self.hosts_file = self.folder / "hosts"
        (self.folder / "host.conf").write_text("multi on\n")

    def claim(self, name):
        """The folder behind a PersistentVolumeClaim."""
        folder = self.folder / "claims" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def start_all(self):
        workloads = [manifest for manifest in self.manifests if manifest["kind"] in ("StatefulSet", "Deployment")]
        pods = [self.schedule(one, number) for one in workloads for number in range(one["spec"]["replicas"])]
        for pod in pods:
            self.start(pod)
        for pod in pods:
            self.wait_until_ready(pod)

    def schedule(self, workload, number):
        """Give a pod its address."""
        spec = workload["spec"].get("jobTemplate", workload)["spec"]
        pod = Pod(f"{workload['metadata']['name']}-{number}", workload, spec["template"], self.network.add_host())
        self.pods[pod.name] = pod
        self._publish()
        return pod

    def remove(self, pod):
        del self.pods[pod.name]
        self._publish()

    def _publish(self):
        lines = ["127.0.0.1 localhost"]
        for service in (manifest for manifest in self.manifests if manifest["kind"] == "Service"):
            name = service["metadata"]["name"]
            full = f"{name}.{self.namespace}.svc.cluster.local"
            for pod in self.pods.values():
                if service["spec"]["selector"].items() <= pod.template.get("metadata", {}).get("labels", {}).items():
                    own = [f"{pod.name}.{full}"] if pod.workload["spec"].get("serviceName") == name else []
                    lines.append(" ".join([pod.host.ip, *own, full, name]))
        self.hosts_file.write_text("\n".join(lines) + "\n")

    def _data(self, kind, name):
        data = find(self.manifests, kind, name)["data"]
        return {key: base64.b64decode(text).decode() if kind == "Secret" else text for key, text in data.items()}

    def _volume(self, pod, name):
        if name in [claim["metadata"]["name"] for claim in pod.workload["spec"].get("volumeClaimTemplates", [])]:
            return self.claim(f"{name}-{pod.name}")
        volume = next(volume for volume in pod.template["spec"]["volumes"] if volume["name"] == name)
        if "persistentVolumeClaim" in volume:
            return self.claim(volume["persistentVolumeClaim"]["claimName"])
        if "secret" in volume:
            files = self._data("Secret", volume["secret"]["secretName"])
        else:
            files = {} if "emptyDir" in volume else self._data("ConfigMap", volume["configMap"]["name"])
        folder = self.folder / f"run{self.runs}" / name
        (folder / "..data").mkdir(parents=True) if files else folder.mkdir(parents=True)
        for key, text in files.items():
            (folder / "..data" / key).write_text(text)
            (folder / key).symlink_to(f"..data/{key}")
        return folder

    def _variables(self, pod):
        fields = {"metadata.name": pod.name, "status.podIP": pod.host.ip}
        variables = {}
        for source in (entry["secretRef"] for entry in pod.container.get("envFrom", [])):
            variables |= self._data("Secret", source["name"])
        for entry in pod.container.get("env", []):
            match entry:
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    variables[entry["name"]] = fields[path]
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    variables[entry["name"]] = self._data("Secret", name)[key]
                case _:
                    variables[entry["name"]] = entry["value"]
        return variables

    def start(self, pod):
        """Start it, or start it again with new scratch volumes and the same claims."""
        self.runs += 1
        root = self.folder / f"run{self.runs}" / "root"
        root.mkdir(parents=True)
        command = pod.container.get("command", [ENTRYPOINT])
        real = Path(BINARY if command[0] == ENTRYPOINT else program(Path(command[0]).name)).resolve()
        mounts = [(name, name, "rw") for name in SYSTEM] + [(real, command[0], "ro")]
        mounts += [(self.folder / name, f"/etc/{name}", "ro") for name in ("hosts", "host.conf")]
        for mount in pod.container["volumeMounts"]:
            mounts.append(
                (self._volume(pod, mount["name"]), mount["mountPath"], "ro" if mount.get("readOnly") else "rw")
            )
        pod.host.run(MOUNT, root, *(word for mount in mounts for word in mount))
        variables = self._variables(pod)
        words = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word) for word in pod.container["args"]]
        in_root = [shutil.which("unshare"), f"--root={root}", "--wd=/"]
        pod.process = self.network.start(pod.host, pod.name, [*in_root, *command, *words], variables)
        return pod

    def passes(self, pod, probe):
        assert pod.process.poll() is None, self.log(pod)
        request = pod.container[probe]["httpGet"]
        port = next(port["containerPort"] for port in pod.container["ports"] if port["name"] == request["port"])
        url = f"{request.get('scheme', 'HTTP').lower()}://{pod.host.ip}:{port}{request['path']}"
        command = [*self.network.gateway.enter, sys.executable, "-I", "-S", "-c", PROBE, url]
        return subprocess.run(command, capture_output=True).returncode == 0

    def wait_until_ready(self, pod):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            if probe in pod.container:
                wait_until(lambda probe=probe: self.passes(pod, probe), seconds=120)

    def stop(self, pod):
        """SIGTERM, which must end it within its grace period."""
        pod.process.terminate()
        assert pod.process.wait(pod.template["spec"].get("terminationGracePeriodSeconds", 30)) == 0, self.log(pod)

    def log(self, pod):
        return self.network.log(pod.name)
