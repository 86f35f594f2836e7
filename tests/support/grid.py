"""Several machines in one grid: each a BERTH_HOME and a daemon, on loopback with discovery off."""

import contextlib
import os
import signal
import socket

from harness import Cli, plugin, wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def send(daemon, number):
    """Popen's own way would reap a daemon that has crashed, and `stop` would not report it."""
    if daemon.process.returncode is None:
        os.kill(daemon.process.pid, number)


class Machine(Cli):
    def __init__(self, folder, name):
        folder.mkdir()
        super().__init__(folder)
        self.name = name
        self.address = f"127.0.0.1:{free_port()}"
        self.env["BERTH_GRID_LISTEN"] = self.address
        self.env["BERTH_FORCE_RUNTIME"] = "cpu"

    @property
    def daemon(self):
        return self.daemons[-1]

    def start(self, *args, shares=True, **options):
        """With the pacer engine besides the puppet."""
        args = ("--plugins", plugin("pacer"), *args, *(["--share-cpu"] if shares else []))
        return self.serve(*args, **options)

    def kill(self):
        self.daemon.process.kill()
        self.daemon.process.wait()

    def freeze(self):
        send(self.daemon, signal.SIGSTOP)

    def thaw(self):
        send(self.daemon, signal.SIGCONT)

    def status(self):
        return self.daemon.http.get("/berth/v1/grid").json()

    def nodes(self):
        """By name, as this machine's daemon sees them."""
        return {node["name"]: node for node in self.status()["nodes"]}

    def sees(self, other):
        """Whether the other is there, has hashed its models, and has had them through its gate."""
        node = self.nodes().get(other.name)
        if not node or node["problem"]:
            return False
        offers = node["announcement"]["inventory"]["offers"]
        return len(offers) >= other.count_models() and not any(
            "still checking" in offer["withheld"] for offer in offers
        )

    def count_models(self):
        stored = list((self.home / "models").glob("*/manifest.json"))
        return len(stored) + len(list(self.models.iterdir()))

    def close(self):
        for daemon in self.daemons:
            send(daemon, signal.SIGCONT)
        super().close()


class Grid:
    """The first machine founds it, and each later one joins at the first one's address."""

    def __init__(self, folder):
        self.folder = folder
        self.machines = []

    def new_machine(self, folder, name):
        return Machine(folder, name)

    def add_outsider(self, name, **options):
        """A machine that has neither founded the grid nor joined it."""
        folder = self.folder / f"machine {len(self.machines)}"
        self.machines.append(self.new_machine(folder, name, **options))
        return self.machines[-1]

    def add(self, name, **options):
        machine = self.add_outsider(name, **options)
        if len(self.machines) == 1:
            machine("grid", "init", "--name", name)
        else:
            machine("grid", "join", "-", stdin=self.invite(name))
        return machine

    def invite(self, name):
        first = self.machines[0]
        return first("grid", "invite", name, "--address", first.address).stdout

    def of(self, *names):
        return [self.add(name) for name in names]

    def start(self, *args, machines=None):
        machines = machines or self.machines
        for machine in machines:
            machine.start(*args)
        self.await_meeting(machines)

    def await_meeting(self, machines=None):
        machines = machines or self.machines
        wait_until(lambda: all(one.sees(other) for one in machines for other in machines))

    def close(self):
        """Stops them all, even if one fails to."""
        with contextlib.ExitStack() as stack:
            for machine in reversed(self.machines):
                stack.callback(machine.close)
