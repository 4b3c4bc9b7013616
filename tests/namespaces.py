"""A private network of hosts, each in its own namespaces. Nothing on it can reach the machine's own network."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import Headrace, environment

# It holds its namespaces open until its input closes, so it cannot outlive the tests.
HOLD = ["sh", "-c", "echo ready && exec cat"]
BRIDGE = "lan"


@dataclass
class Host:
    ip: str
    link: str
    holder: subprocess.Popen

    @property
    def enter(self):
        """What to put before a command, to run it on this host."""
        spaces = ["--user", "--net", "--mount", "--preserve-credentials"]
        return [shutil.which("nsenter"), "--target", str(self.holder.pid), *spaces]

    def run(self, script, *words):
        subprocess.run([*self.enter, "sh", "-ec", script, "sh", *map(str, words)], check=True)


class Network:
    """Use it in a `with`. `gateway` is a host that reaches all others. Every host sees the machine's files."""

    def __init__(self, folder):
        if missing := [name for name in ("ip", "nsenter", "unshare") if not shutil.which(name)]:
            pytest.skip(f"Network namespaces need {', '.join(missing)}.")
        spaces = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
        devices = "ip link add lan type bridge && ip link add one type veth peer name two"
        trial = subprocess.run([*spaces, "sh", "-c", devices], capture_output=True, text=True)
        if trial.returncode:
            pytest.skip(f"This machine cannot make network namespaces: {trial.stderr.strip()}")
        self.folder, self.processes, self.hosts = Path(folder), [], []
        self.folder.mkdir(parents=True, exist_ok=True)
        self.gateway = Host("10.77.0.1", BRIDGE, self._hold(spaces))
        self.gateway.run(
            "ip link set lo up; ip link add $1 type bridge; ip addr add $2/24 dev $1; ip link set $1 up",
            BRIDGE,
            self.gateway.ip,
        )

    def _hold(self, command):
        holder = subprocess.Popen([*command, *HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.processes.append(holder)
        assert holder.stdout.readline()
        return holder

    def add_host(self):
        number = len(self.hosts) + 2
        host = Host(
            f"10.77.0.{number}", f"to{number}", self._hold([*self.gateway.enter, "unshare", "--net", "--mount"])
        )
        self.gateway.run(
            "ip link add $1 type veth peer name eth0 netns $2; ip link set $1 master $3 up",
            host.link,
            host.holder.pid,
            BRIDGE,
        )
        host.run("ip link set lo up; ip addr add $1/24 dev eth0; ip link set eth0 up", host.ip)
        self.hosts.append(host)
        return host

    def cut(self, host):
        """Packets to and from `host` vanish, and neither end is told."""
        self.gateway.run("ip link set $1 nomaster", host.link)

    def mend(self, host):
        self.gateway.run("ip link set $1 master $2", host.link, BRIDGE)

    def start(self, host, name, command, env=None):
        """Run `command` on `host`, with its output in `log(name)`."""
        with open(self.folder / f"{name}.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            variables = environment() if env is None else env
            self.processes.append(subprocess.Popen([*host.enter, *map(str, command)], env=variables, **streams))
        return self.processes[-1]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def client(self, cwd, master, **options):
        """Runs `headrace` on the gateway."""
        client = Headrace(cwd, master, **options)
        client.wrapper = [*self.gateway.enter, f"--wd={cwd}"]
        return client

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.communicate()
