"""Named API keys on one node."""

import hashlib
import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MODEL

pytestmark = pytest.mark.sanitized


def add(berth, *args):
    (key,) = berth("key", "add", *args).stdout.splitlines()
    return key


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def status(daemon, key=None):
    return daemon.http.get("/v1/models", headers=bearer(key)).status_code


def stop(daemon, key=None):
    return daemon.http.post("/berth/v1/query", json={"stop": {}}, headers=bearer(key))


def test_a_key_is_shown_once_and_stored_as_a_hash(berth):
    assert berth.json("key", "ls") == {"keys": [], "keysRequired": False}
    added = berth("key", "add", "Zoë's phone")
    (key,) = added.stdout.splitlines()
    assert "loopback" in added.stderr and key not in added.stderr
    add(berth, "ops", "--admin")
    listed = berth.json("key", "ls")
    assert [(k["name"], k["admin"], k["local"]) for k in listed["keys"]] == [
        ("Zoë's phone", False, True),
        ("ops", True, True),
    ]
    assert "this machine only" in berth("key", "ls").stdout
    file = berth.home / "keys.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert key not in file.read_text()
    assert hashlib.sha256(key.encode()).hexdigest() in file.read_text()


def test_mistakes_are_named(berth):
    add(berth, "ann")
    assert "already" in berth("key", "add", "ann", status=1).stderr
    assert "printable" in berth("key", "add", "a\nb", status=1).stderr
    assert "berth key ls" in berth("key", "rm", "bob", status=1).stderr
    berth("key", "rm", status=2)
    berth("key", "rm", "ann", "--all", status=2)
    assert len(berth.json("key", "ls")["keys"]) == 1


def test_keys_added_at_once_are_all_kept(berth):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: add(berth, i), range(16)))
    assert len(berth.json("key", "ls")["keys"]) == 16


def test_a_running_daemon_follows_each_change_at_the_next_request(berth):
    daemon = berth.serve()
    assert status(daemon) == status(daemon, "anything") == 200
    ann, bob = add(berth, "ann"), add(berth, "bob")
    assert status(daemon) == status(daemon, ann[:-1]) == 401
    assert status(daemon, hashlib.sha256(ann.encode()).hexdigest()) == 401
    assert status(daemon, ann) == status(daemon, bob) == 200
    assert daemon.http.get("/v1/models", headers=bearer("none") | {"X-Api-Key": ann}).is_success
    assert daemon.http.get("/health").is_success
    berth("key", "rm", "ann")
    assert (status(daemon, ann), status(daemon, bob)) == (401, 200)
    assert "still need a key" in berth("key", "rm", "bob").stdout
    assert status(daemon) == status(daemon, bob) == 401

    daemon.stop()
    daemon = berth.serve()
    assert status(daemon) == 401
    berth("key", "rm", "--all")
    assert status(daemon) == 200


def test_a_page_from_elsewhere_can_use_a_named_key(berth):
    key = add(berth, "page")
    daemon = berth.serve()
    foreign = {"Origin": "https://app.example"}
    assert daemon.http.options("/v1/models", headers=foreign).status_code == 204
    assert daemon.http.get("/v1/models", headers=foreign).status_code == 403
    assert daemon.http.get("/v1/models", headers=foreign | bearer(key)).status_code == 200


def test_only_an_admin_stops_models(berth):
    berth.add_puppet("p")
    daemon = berth.serve(key="sesame")
    plain, admin = add(berth, "ann"), add(berth, "ops", "--admin")
    assert daemon.chat("p", headers=bearer(plain)).status_code == 200
    refused = stop(daemon, plain)
    assert refused.status_code == 403 and "--admin" in refused.json()["error"]["message"]
    assert "p" in daemon.loaded()
    assert stop(daemon, admin).is_success and stop(daemon, "sesame").is_success
    berth("key", "rm", "--all")
    assert (status(daemon, admin), status(daemon, "sesame")) == (401, 200)


def test_commands_keep_working_when_keys_come(berth):
    berth.add_puppet("p")
    daemon = berth.serve()
    assert stop(daemon).is_success
    key = add(berth, "ann")
    assert berth("run", "p", "Hello").stdout
    assert berth.json("ps")["models"]
    berth("stop", "p")
    secret = (berth.home / "daemon").read_text().split()[1]
    assert key not in daemon.log and secret not in daemon.log
    daemon.stop()
    assert status(berth.serve(), secret) == 401


def test_a_faulty_key_file_opens_nothing(berth):
    key = add(berth, "ann")
    daemon = berth.serve()
    file = berth.home / "keys.json"
    for text, cause in [("{", "is damaged"), (json.dumps({"version": 2}), "upgrade Berth")]:
        file.write_text(text)
        assert (status(daemon), status(daemon, key)) == (401, 200)
        assert cause in daemon.log
        assert cause in berth("key", "add", "bob", status=1).stderr
        assert cause in berth("serve", "--listen", "127.0.0.1:0", status=1).stderr
        assert file.read_text() == text


def test_each_key_has_its_own_prompt_cache(berth):
    berth.add_real_model()
    ann, bob = add(berth, "ann"), add(berth, "bob")
    daemon = berth.serve("--threads", "1", "--context", "1024", key="sesame")

    def cached(key):
        response = daemon.chat(MODEL, "Count the boats. " * 10, bearer(key), max_tokens=1)
        return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached(ann) == 0
    assert cached(ann) > 0
    assert cached(bob) == cached("sesame") == 0
