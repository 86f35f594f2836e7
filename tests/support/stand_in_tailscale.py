"""A `tailscale` that answers `status --json` in the form of Tailscale's `ipnstate.Status`."""

import json

SUFFIX = "tail1234.ts.net"
SCRIPT = """#!/bin/sh
echo "$*" >>"$0.calls"
[ "$*" = "status --json" ] && cat "$0.json" 2>/dev/null && exit
echo "failed to connect to local tailscaled" >&2
exit 1
"""


def describe(number, name, address):
    return {
        "ID": f"n{number}CNTRL",
        "PublicKey": f"nodekey:{number:064x}",
        "HostName": name.capitalize(),
        "DNSName": f"{name}.{SUFFIX}.",
        "OS": "linux",
        "UserID": 1,
        "TailscaleIPs": [address, f"fd7a:115c:a1e0::{number + 1:x}"],
        "Addrs": None,
        "CurAddr": "",
        "Relay": "fra",
        "LastSeen": "0001-01-01T00:00:00Z",
        "Online": True,
        "Active": False,
    }


class Tailscale:
    """Its daemon is down until `show` is called. Put `folder` first on PATH."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        (folder / "tailscale").write_text(SCRIPT)
        (folder / "tailscale").chmod(0o755)

    def show(self, own, *others):
        """Each has a `name` and an `address`."""
        own, *others = (describe(n, h.name, h.address) for n, h in enumerate((own, *others)))
        status = {
            "Version": "1.80.0",
            "TUN": True,
            "BackendState": "Running",
            "TailscaleIPs": own["TailscaleIPs"],
            "Self": own,
            "MagicDNSSuffix": SUFFIX,
            "Peer": {other["PublicKey"]: other for other in others} or None,
        }
        draft = self.folder / "draft"
        draft.write_text(json.dumps(status, indent=2))
        draft.replace(self.folder / "tailscale.json")

    def was_run(self):
        return (self.folder / "tailscale.calls").exists()
