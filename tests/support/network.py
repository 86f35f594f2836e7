"""A LAN of network namespaces, which needs no privileges and has no route to anything else.

Each pair of hosts has a wire of its own, so that it can be cut, slowed or narrowed alone. The wires
are in a namespace apart, where each host has a bridge: a host sees only that its packets go
unanswered.

    host a: eth0 -- [to-a  br-a  a-b] ------ [b-a  br-b  to-b] -- eth0 :host b
"""

import itertools
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

RELAY = Path(__file__).with_name("relay.py")
TOOLS = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
# States of a bridge's port. One that listens passes nothing; "disabled" would not last.
LISTENING, FORWARDING = 1, 3


def tool(name):
    return shutil.which(name, path=TOOLS)


def skip_without_namespaces():
    for name in ("unshare", "nsenter", "ip", "tc", "ss"):
        if not tool(name):
            pytest.skip(f"network namespaces need `{name}`, from util-linux or iproute2")
    command = [tool("unshare"), "--user", "--map-root-user", "--net", tool("ip"), "link", "add"]
    for kind in ("veth", "bridge"):
        trial = subprocess.run([*command, "type", kind], capture_output=True, text=True)
        if trial.returncode != 0:
            pytest.skip(f"cannot make a {kind} in a user namespace: {trial.stderr.strip()}")


class Namespace:
    """Lives until it is closed or the test process ends. `prefix` runs a command inside."""

    def __init__(self, unshare):
        self.processes = []
        self.pid = self.start(*unshare, "--net", "--uts", "sh", "-c", "echo ready; exec cat").pid
        self.prefix = [tool("nsenter"), f"--target={self.pid}", "--preserve-credentials"]
        self.prefix += ["--user", "--net", "--uts"]

    def start(self, *command, **options):
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self.processes.append(process)
        assert process.stdout.readline() == b"ready\n", command
        return process

    def relay(self, *args, **options):
        self.start(*self.prefix, sys.executable, "-I", "-S", RELAY, *args, **options)

    def run(self, name, *args, stdin=""):
        result = subprocess.run(
            [*self.prefix, tool(name), *args], input=stdin, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def close(self):
        for process in self.processes:
            process.communicate()


class Host(Namespace):
    def __init__(self, switch, name, number):
        super().__init__([*switch.prefix, tool("unshare")])
        self.name = name
        self.mac = f"02:00:00:00:00:{number:02x}"
        self.address = None
        self.doors = {}
        self.run("sh", "-c", 'echo "$0" >/proc/sys/kernel/hostname', name)

    def door(self, port):
        """A loopback port of the test's own that leads to `port` here, whatever is cut."""
        if port not in self.doors:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                self.relay("door", listener.fileno(), port, pass_fds=[listener.fileno()])
                self.doors[port] = listener.getsockname()[1]
        return self.doors[port]

    def listening(self):
        """Each TCP and UDP socket that waits for anybody, as "tcp 127.0.0.1:7711"."""
        rows = map(str.split, self.run("ss", "-Hlntu").splitlines())
        return {f"{row[0]} {row[4]}" for row in rows}

    def multicasts_sent(self):
        """IPv4 packets, so far."""
        lines = Path(f"/proc/{self.pid}/net/netstat").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("IpExt:"))
        return int(values[names.index("OutMcastPkts")])


class Network:
    def __init__(self, multicast=True, subnet="10.77.0"):
        skip_without_namespaces()
        self.switch = Namespace([tool("unshare"), "--user", "--map-root-user"])
        self.flooding = "on" if multicast else "off"
        self.subnet = subnet
        self.hosts = []

    def add_host(self, name):
        """`name` has 6 characters at most, since it goes into the names of interfaces."""
        number = len(self.hosts) + 1
        host = Host(self.switch, name, number)
        others, self.hosts = self.hosts, [*self.hosts, host]
        self.switch.ip(
            f"link add br-{name} up type bridge mcast_snooping 0",
            f"link add to-{name} up type veth peer eth0 address {host.mac} netns {host.pid}",
            f"link set to-{name} master br-{name}",
        )
        host.ip("link set lo up", "link set eth0 up")
        for other in others:
            self.switch.ip(f"link add {wire(host, other)} type veth peer {wire(other, host)}")
            self.plug(host, other)
        self.move(host, f"{self.subnet}.{number}")
        return host

    def plug(self, *pair):
        for host, other in itertools.permutations(pair):
            end = wire(host, other)
            self.switch.ip(
                f"link set {end} master br-{host.name}",
                # Isolated ports pass nothing to each other, so the mesh has no loops.
                f"link set {end} type bridge_slave isolated on mcast_flood {self.flooding}",
                f"link set {end} up",
            )

    def move(self, host, address):
        """Gives the host another of the LAN's addresses, and takes away its last."""
        host.run("ip", "-4", "address", "flush", "dev", "eth0")
        host.ip(f"address add {address}/24 dev eth0")
        host.address = address
        for other in self.hosts:
            if other is not host:
                other.ip(neighbour(host))
                host.ip(neighbour(other))

    def ends(self, host, others):
        others = others or [other for other in self.hosts if other is not host]
        return [wire(*pair) for other in others for pair in itertools.permutations((host, other))]

    def cut(self, host, *others):
        """Drops all that passes between the host and the others: by default, all the rest."""
        self.set_state(self.ends(host, others), LISTENING)

    def heal(self, host, *others):
        self.set_state(self.ends(host, others), FORWARDING)

    def set_state(self, ends, state):
        self.switch.ip(*(f"link set {end} type bridge_slave state {state}" for end in ends))

    def delay(self, host, other, seconds):
        """Each way. Once for a pair, and before any `cut` or `limit` of it."""
        ends = self.ends(host, [other])
        self.switch.ip(
            f"link del {ends[0]}",
            *(f"link add {end} type veth peer {end}+" for end in ends),
            *(f"link set {end}+ up" for end in ends),
        )
        self.switch.relay("delay", *(f"{end}+" for end in ends), seconds)
        self.plug(host, other)

    def limit(self, host, other, bytes_per_second):
        """Each way, behind a queue of 50 ms."""
        for end in self.ends(host, [other]):
            shape = f"rate {bytes_per_second}bps burst 16kb latency 50ms"
            self.switch.run("tc", *f"qdisc replace dev {end} root tbf {shape}".split())

    def close(self):
        for namespace in (*self.hosts, self.switch):
            namespace.close()


def wire(host, other):
    """The name of the host's end."""
    return f"{host.name}-{other.name}"


def neighbour(host):
    """With no ARP to fail, a cut wire causes no "no route to host"."""
    return f"neighbour replace {host.address} lladdr {host.mac} dev eth0"
