"""A grid whose machines are hosts of a test's own network, and so may use Berth's defaults."""

import os

from grid import Grid, Machine
from stand_in_tailscale import Tailscale


class LanMachine(Machine):
    def __init__(self, folder, name, host):
        super().__init__(folder, name)
        self.host = host
        self.prefix = host.prefix
        self.address = f"{host.address}:7712"
        # A real one's daemon could be reached from any namespace, through the file system.
        self.tailscale = Tailscale(folder / "bin")
        self.env["PATH"] = f"{self.tailscale.folder}{os.pathsep}{self.env['PATH']}"
        del self.env["BERTH_GRID_LISTEN"], self.env["BERTH_NO_DISCOVERY"]

    def reach(self, port):
        return self.host.door(port)

    def start(self, *args, **options):
        return super().start(*args, **{"listen": "127.0.0.1:7711"} | options)


class LanGrid(Grid):
    def __init__(self, folder, network):
        super().__init__(folder)
        self.network = network

    def new_machine(self, folder, name, host=None):
        return LanMachine(folder, name, host or self.network.add_host(name))
