"""Who is in a grid, and who may use it."""

import os
import pty
import socket
import ssl
import stat
import subprocess
import termios

import psutil
import pytest
from grid import Grid, Machine
from harness import wait_until
from test_grid_failures import ANSWER, as_version, at, follow
from test_keys import bearer, status

pytestmark = pytest.mark.sanitized


@pytest.fixture
def stranger(tmp_path):
    machine = Machine(tmp_path / "stranger", "stranger")
    yield machine
    machine.close()


def listening_ports(daemon):
    sockets = psutil.Process(daemon.process.pid).net_connections("all")
    return {s.laddr.port for s in sockets if s.family != socket.AF_UNIX and not s.raddr}


def test_a_running_daemon_follows_init_join_and_leave(grid, stranger):
    stranger.add_puppet("m")
    daemon = stranger.start()
    assert listening_ports(daemon) == {daemon.port}
    assert "in no grid" in stranger("grid", "status").stdout
    assert not any("zenoh" in m.path for m in psutil.Process(daemon.process.pid).memory_maps())

    desk = grid.add("desk")
    desk.start()
    token = desk("grid", "invite", "Zoë's laptop").stdout
    assert "'desk' answered" in stranger("grid", "join", token).stdout
    stranger.name = "Zoë's laptop"
    grid.await_meeting([desk, stranger])
    assert desk.daemon.chat("m").json()["berth"]["node"] == "Zoë's laptop"
    for path in (*(stranger.home / "grid").iterdir(), *(desk.home / "grid").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not (stranger.home / "grid" / "authority.json").exists()

    stranger("grid", "leave")
    wait_until(lambda: listening_ports(daemon) == {daemon.port})
    wait_until(lambda: desk.nodes()["Zoë's laptop"]["problem"] == "away")
    assert daemon.chat("m").is_success and not (stranger.home / "grid").exists()


def test_a_token_can_be_pasted_at_a_terminal(grid, stranger):
    desk = grid.add("desk")
    for number in range(30):
        token = grid.invite(f"a machine with a long name, number {number}")
    assert len(token) > 4096
    desk.start()
    ours, theirs = pty.openpty()
    join = subprocess.Popen(
        [stranger.program, "grid", "join", "-"],
        env=stranger.env,
        stdin=theirs,
        stdout=subprocess.PIPE,
    )
    wait_until(lambda: not termios.tcgetattr(theirs)[3] & termios.ICANON)
    for start in range(0, len(token), 256):
        os.write(ours, token[start : start + 256].encode())
        os.read(ours, 4096)
    assert b"has joined" in join.communicate(timeout=30)[0]


def test_a_join_that_fails_says_why_and_stores_nothing(grid, stranger, tmp_path):
    desk = grid.add("desk")
    removed, good = grid.invite("removed"), grid.invite("good")
    desk("grid", "remove", "removed")
    desk.start()
    (tmp_path / "other").mkdir()
    other = Grid(tmp_path / "other").add("other")
    foreign = other("grid", "invite", "x", "--address", desk.address).stdout

    def cause(token):
        message = stranger("grid", "join", "-", stdin=token, status=1).stderr
        assert not (stranger.home / "grid").exists()
        return message

    assert "damaged" in cause(good[:-40])
    assert "has been removed" in cause(removed)
    assert "no node of this token's grid" in cause(foreign)
    as_version(stranger, "7 8")
    assert "another version" in cause(good)
    assert "not HOST:PORT" in desk("grid", "invite", "y", "--address", "desk", status=2).stderr


def test_a_stranger_and_another_grids_member_see_and_run_nothing(grid, stranger, tmp_path):
    desk = grid.add("desk")
    desk.add_puppet("m")
    grid.start()
    host, port = desk.address.split(":")
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    with (
        anyone.wrap_socket(socket.create_connection((host, port), 30)) as tls,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        tls.recv(1)

    (tmp_path / "other").mkdir()
    token = (
        Grid(tmp_path / "other")
        .add("other")("grid", "invite", "stranger", "--address", desk.address)
        .stdout
    )
    stranger("grid", "join", "--force", token)
    stranger.start()
    assert stranger.daemon.chat("m").status_code == 404
    assert set(desk.nodes()) == {"desk"} and "desk" not in stranger.nodes()


def test_a_removed_member_stays_out_even_of_a_node_that_slept(grid):
    desk, sleeper, third, outcast = grid.of("desk", "sleeper", "third", "outcast")
    sleeper.add_puppet("m")
    grid.start()
    sleeper.daemon.stop()
    assert "desk" in third("grid", "remove", "outcast", status=1).stderr
    desk("grid", "remove", "outcast")
    wait_until(lambda: set(third.nodes()) == {"desk", "sleeper", "third"})
    desk.daemon.stop()

    third.freeze()
    sleeper.start()
    wait_until(lambda: outcast.daemon.chat("m").is_success)
    third.thaw()
    wait_until(lambda: "outcast" not in sleeper.nodes())
    wait_until(lambda: "may have been removed" in outcast.status()["problem"])
    grid.await_meeting([sleeper, third])

    for machine in (sleeper, outcast):
        machine.daemon.stop()
    third.freeze()
    sleeper.start()
    outcast.start()
    wait_until(lambda: "may have been removed" in outcast.status()["problem"])
    assert outcast.daemon.chat("m").status_code == 404 and "outcast" not in sleeper.nodes()


def test_a_removal_costs_the_others_no_stream_and_the_name_can_be_used_again(grid):
    desk, holder, _ = grid.of("desk", "holder", "outcast")
    holder.add_pacer("m", step_us=10_000)
    grid.start()
    assert follow(desk, at(5, lambda _: desk("grid", "remove", "outcast")))[0] == ANSWER
    assert "moves on" in desk.daemon.log
    again = grid.add("outcast")
    again.start()
    wait_until(lambda: again.daemon.chat("m", max_tokens=1).is_success)


def test_keys_spread_and_so_does_their_revocation(grid):
    desk, laptop = grid.of("desk", "laptop")
    grid.start()
    alice = desk("key", "add", "alice").stdout.strip()
    bob = desk("key", "add", "bob").stdout.strip()
    wait_until(lambda: status(laptop.daemon, bob) == 200 and status(laptop.daemon) == 401)
    laptop.daemon.stop()
    desk("key", "rm", "alice")
    laptop.start()
    wait_until(lambda: status(laptop.daemon, alice) == 401)
    assert status(laptop.daemon, bob) == 200
    assert laptop.daemon.http.get("/berth/v1/grid", headers=bearer(alice)).status_code == 401
    assert "desk" in laptop("grid", "status").stdout


def test_a_port_that_is_taken_names_the_flag(grid):
    desk = grid.add("desk")
    with socket.create_server(("127.0.0.1", int(desk.address.split(":")[1]))):
        assert "--grid-listen" in desk("serve", "--listen", "127.0.0.1:0", status=1).stderr


@pytest.mark.parametrize("authority_is_entry", [True, False])
def test_a_stream_outlives_several_removals(grid, authority_is_entry):
    desk, other = grid.of("desk", "other")
    entry, holder = (desk, other) if authority_is_entry else (other, desk)
    outcasts = {count: f"outcast {count}" for count in (5, 75, 145, 215)}
    for name in outcasts.values():
        grid.invite(name)
    holder.add_pacer("m", step_us=10_000)
    grid.start()

    def remove(count, _):
        if count in outcasts:
            desk("grid", "remove", outcasts[count])

    assert follow(entry, remove)[0] == ANSWER


def test_removing_an_unknown_name_lists_the_members(grid):
    desk, _ = grid.of("desk", "laptop")
    assert "'desk', 'laptop'" in desk("grid", "remove", "its node's name", status=1).stderr


def test_a_key_that_was_revoked_after_the_invitation_never_works_on_the_newcomer(grid, stranger):
    desk = grid.add("desk")
    alice = desk("key", "add", "alice").stdout.strip()
    token = grid.invite("stranger")
    desk("key", "rm", "alice")
    desk.start()
    stranger("grid", "join", token)
    desk.daemon.stop()
    assert status(stranger.start(), alice) == 401
