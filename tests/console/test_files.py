"""The console on snapshots: hostile names, each state of its figures, logins and large fleets."""

import base64
import json
import time
from functools import partial

import bcrypt
import pytest

from schedsvc.console import workers
from schedsvc.console.access import HostCheck
from schedsvc.console.app import create
from schedsvc.console.sources import FileSource
from schedsvc.console.state import Options, State
from tests.cli.samples import compute_case, flavor, host
from tests.console.running import Console
from tests.lab import monitoring

HOSTILE = '"><script>alert(1)</script><img src=x>{{7*7}}\x1b\u202e'


def test_names_stay_text(lab, saved, browser):
    aggregate = {"name": HOSTILE, "metadata": {"availability_zone": "z" + HOSTILE}}
    servers = [{"uuid": HOSTILE, "flavor": HOSTILE, "project_id": HOSTILE, "status": HOSTILE}]
    name = "<i>a</i>?#%2F"
    hosts = [host(name, aggregates=[aggregate, {"name": HOSTILE}], instances=servers)]
    hosts.append(host("b", service={"disabled": True, "disabled_reason": HOSTILE}))
    case = compute_case(*hosts, flavors={HOSTILE: {**flavor(), "name": HOSTILE}})
    console = Console(lab, "--snapshot", saved(case)).await_fleets()

    def check(text):
        assert browser.run("return document.querySelectorAll('script, main img, main i').length") == 0
        assert ("<script>alert(1)</script><img src=x>{{7*7}}\\x1b\\u202e" in text, "\u202e" in text) == (
            True,
            False,
        )

    for path in ("/", "/capacity", "/what-if", "/hosts/b", "/hosts"):
        check(browser.open(console.url + path))
    check(browser.follow(name))
    check(browser.follow("Preview a drain"))
    assert len([key for key in monitoring.scrape(console.port) if key[0] == "schedsvc_room"]) == 1


def test_loading_failed_empty_and_stale_each_say_what_is_going_on(lab, saved, browser, tmp_path):
    path = saved(compute_case())
    state = State([FileSource("file", ("compute",), str(path))], Options(1, 1, ""), tmp_path)
    client = create(state, HostCheck("127.0.0.1", ()), None).test_client()
    assert "Reading the cloud" in client.get("/").text
    assert (client.get("/hosts").status_code, client.get("/api/v1/capacity").status_code) == (202, 202)

    path = saved(compute_case({"host": "broken"}))
    console = Console(lab, "--snapshot", path, "--refresh", 1).await_fleets("failed")
    for page in ("/", "/hosts", "/capacity", "/what-if"):
        assert "hosts[0].free_disk_gb must be" in browser.open(console.url + page)
    saved(compute_case())
    console.await_fleets()
    text = browser.open(console.url)
    assert ("has no hosts yet" in text, "A snapshot holds no decisions" in text) == (True, True)
    assert "There are no hosts" in browser.open(f"{console.url}/hosts")
    assert "A snapshot holds no decisions" in browser.submit(q="anything")
    path.unlink()
    console.await_fleets("stale")
    assert " old. Cannot be read: No such file" in browser.open(f"{console.url}/capacity")
    assert monitoring.scrape(console.port)["schedsvc_capacity_stale", "compute"] == 1
    assert console.process.stop() == 0


def test_pages_and_series_are_bounded(lab, saved):
    zones = ({"name": f"z{n}", "metadata": {"availability_zone": f"z{n % 30}"}} for n in range(330))
    hosts = [host(f"h{n}", aggregates=[zone]) for n, zone in enumerate(zones)]
    flavors = {f"f{n}": flavor(memory_mb=400 * n) for n in range(1, 41)}
    console = Console(lab, "--snapshot", saved(compute_case(*hosts, flavors=flavors))).await_fleets()
    pages = [console.api(f"/hosts?page={number}")["hosts"] for number in (1, 2, 3)]
    assert (list(map(len, pages)), len({each["name"] for page in pages for each in page})) == (
        [150, 150, 30],
        330,
    )
    assert "Page 2 of 7" in console.request("/capacity?page=2").text
    scraped = monitoring.scrape(console.port)
    rooms = {key: fit for key, fit in scraped.items() if key[0] == "schedsvc_room"}
    assert (len(rooms), scraped["schedsvc_capacity_series_omitted", "compute"]) == (1000, 200)
    assert rooms["schedsvc_room", "f40", "compute", "z0"] == 11


def test_a_password_file_and_a_proxy(lab, saved, tmp_path):
    def write_users(**passwords):
        hashed = {
            user: bcrypt.hashpw(word.encode(), bcrypt.gensalt(4)).decode() for user, word in passwords.items()
        }
        users.write_text("".join(f"{user}:{text.replace('$2b$', '$2y$')}\n" for user, text in hashed.items()))

    def status(login, path="/ops/metrics"):
        header = {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()} if login else {}
        return console.request(path, Host="ops.example", **header).status

    users = tmp_path / "users"
    write_users(desk="s3cret-é")
    argv = ("--password-file", users, "--public-url", "https://ops.example/ops/")
    console = Console(lab, "--snapshot", saved(compute_case(host("a"))), *argv)
    assert list(map(status, ("", "desk:wrong", "other:s3cret-é", "desk:s3cret-é", "desk:" + "x" * 99))) == [
        401,
        401,
        401,
        200,
        401,
    ]
    assert [status("", f"/ops{path}") for path in ("/static/console.css", "/nowhere", "/healthz")] == [
        401,
        401,
        200,
    ]
    assert console.request("/ops/").headers["WWW-Authenticate"].startswith("Basic realm=")
    write_users(desk="changed")
    assert (status("desk:s3cret-é"), status("desk:changed")) == (401, 200)
    users.unlink()
    assert status("desk:changed") == 503
    assert [word for word in ("s3cret", "changed") if word in console.process.log()] == []


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        (["--listen", "0.0.0.0"], "give --password-file, or --proxy-authenticates"),
        (["--listen", ""], "give --password-file, or --proxy-authenticates"),
        (["--listen", "::", "--password-file", "missing"], "cannot read missing"),
        (["--password-file", "case.json"], "case.json: line 1 is not a user with a hash from `htpasswd -B`"),
        (["--snapshot", "case.json"], "at most one compute and one volume service"),
    ],
)
def test_it_refuses_to_start(schedsvc, saved, monkeypatch, argv, problem):
    monkeypatch.chdir(saved(compute_case()).parent)
    monkeypatch.setattr("waitress.server.create_server", lambda *_, **__: pytest.fail("it began to listen"))
    result = schedsvc("console", "--snapshot", "case.json", *argv)
    assert (result.status, problem in result.err) == (2, True), result.err


def test_on_a_network_it_answers_to_addresses_and_to_listed_names():
    allows = HostCheck("0.0.0.0", ["Ops.Example"]).allows
    assert list(map(allows, ("192.0.2.1:80", "[2001:db8::1]", "OPS.example", "evil.example", "", "a:b"))) == [
        True,
        True,
        True,
        False,
        False,
        False,
    ]


def test_a_question_that_never_ends_is_stopped_and_the_next_is_answered():
    worker = workers.Worker()
    with pytest.raises(workers.Failed, match="and was stopped"):
        worker.call(partial(time.sleep, 600), 0.1)
    assert worker.call(partial(json.loads, "7"), 120) == 7
    worker.stop()
