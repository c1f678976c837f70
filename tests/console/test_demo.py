"""Every page of the demo, in Chromium and as JSON."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium.webdriver.common.keys import Keys

from schedsvc.executor import plans
from tests.lab.basics import wait_for

pytestmark = pytest.mark.xdist_group("console_demo")

LOWEST_CONTRAST = """
const channels = colour => colour.match(/[\\d.]+/g).map(Number);
const linear = value => value <= 10 ? value / 3295 : ((value / 255 + 0.055) / 1.055) ** 2.4;
const shares = [0.2126, 0.7152, 0.0722, 0];
const light = colour => channels(colour).reduce((sum, v, i) => sum + linear(v) * shares[i], 0.05);
const behind = node => {
  const colour = getComputedStyle(node).backgroundColor;
  return channels(colour)[3] === 0 ? behind(node.parentElement) : colour;
};
const texts = [...document.querySelectorAll('body *')].filter(
  node => node.offsetWidth > 1 && [...node.childNodes].some(c => c.nodeType == 3 && c.data.trim()));
return Math.min(...texts.map(node => {
  const ratio = light(getComputedStyle(node).color) / light(behind(node));
  return Math.max(ratio, 1 / ratio);
}));
"""
UNLABELLED = """
return [...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
  .filter(field => !field.labels.length && !field.ariaLabel).length
"""


@pytest.fixture(scope="module")
def resident(demo):
    return demo.api("/hosts/cmp-102")["residents"][-1]


@pytest.fixture(scope="module")
def paths(demo, resident):
    refused = demo.api("/overview")["services"][1]["activity"]["causes"][0]["latest"]["resource_id"]
    return [
        *("/", "/hosts", "/hosts?kind=volume&order=fullest", "/hosts/cmp-405", "/hosts/east@ceph%23ssd"),
        *("/capacity", "/capacity?kind=volume", f"/search?q={resident['project_id']}", "/search?q=zzz"),
        *(f"/decisions/{resident['id']}?host=cmp-105", f"/decisions/{refused}", "/what-if?kind=volume"),
        *("/what-if", "/try?flavor=m1.xlarge&count=200", "/drain?hosts=cmp-102", "/drain?hosts=cmp-4*"),
    ]


@pytest.mark.parametrize(("width", "scheme"), [(1360, "dark"), (360, "light")])
def test_every_page_fits_is_legible_and_fetches_only_from_the_console(demo, browser, paths, width, scheme):
    browser.show_as(width, scheme)
    for path in (*paths, "/nowhere"):
        assert browser.open(demo.url + path), path
        assert browser.run("return document.documentElement.scrollWidth") == width, path
        assert browser.run(LOWEST_CONTRAST) >= 4.5, path
        assert (browser.run(UNLABELLED), browser.run("return document.querySelectorAll('h1').length")) == (
            0,
            1,
        )
        fetched = browser.run("return performance.getEntriesByType('resource').map(each => each.name)")
        assert {url.startswith(demo.url) for url in fetched} == {True}, path
    is_dark = browser.run("return getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 26)"
    assert is_dark == (scheme == "dark")


def test_every_page_links_to_its_json(demo, paths):
    for path in paths:
        page = wait_for(path, lambda: (r := demo.request(path)).status == 200 and r.text)  # noqa: B023
        (link,) = re.findall(r'href="/api/v1(.*?)">This page as JSON', page)
        assert "error" not in demo.api(link.replace("&amp;", "&")), path


def test_from_the_overview_to_a_refusals_cause_and_its_link(demo, browser):
    assert "1 host is down." in browser.open(demo.url)
    browser.find("body").send_keys(Keys.TAB)
    assert browser.driver.switch_to.active_element.text == "Skip to the content"
    text = browser.follow("capability mismatch (tier)")
    assert "Refused No pool matches the request" in text
    assert "Did you mean 'ssd'?" in text
    (zone,) = re.findall(r"zone (east|west) Project", text)
    verdict = f"{zone}@ceph#ssd ✕ Rejected At the time: CapabilitiesFilter: capability mismatch (tier)"
    assert verdict in browser.submit(host=f"{zone}@ceph#ssd")
    assert verdict in browser.open(browser.find("#link").get_attribute("value"))
    assert "did you mean east@ceph?" in browser.submit(host="east@cehp")


def test_search(demo, browser, resident):
    (attempt,) = demo.api(f"/decisions/{resident['id']}")["attempts"]
    for query in (resident["id"].upper(), resident["id"][:8], attempt["request_id"][4:]):
        assert [each["id"] for each in demo.api(f"/search?q={query}")["decisions"]] == [resident["id"]]
    of_project = demo.api(f"/search?q={resident['project_id']}")["decisions"]
    assert (len(of_project), {each["project_id"] for each in of_project}) == (50, {resident["project_id"]})
    assert demo.api("/search?q=CMP-10")["hosts"] == [f"cmp-10{n}" for n in range(1, 9)]
    browser.open(demo.url)
    assert "It is now on cmp-102" in browser.submit(q=resident["id"])
    text = browser.follow(resident["id"])
    assert ("Placed on cmp-102" in text, "Before filtering 40" in text, "Scores" in text) == (
        True,
        True,
        True,
    )
    assert "Nothing matches" in browser.submit(q="%")


def test_the_picture_agrees_with_capacity(demo, browser):
    browser.open(f"{demo.url}/hosts")
    assert browser.run("return document.querySelectorAll('.tile').length") == 40
    assert "cmp-405" in browser.submit(state="Down")
    assert "This host is down" in browser.follow("cmp-405")
    capacity, stranded = demo.api("/capacity"), demo.api("/hosts?state=stranded")["hosts"]
    assert len(demo.api("/hosts?state=unsafe")["hosts"]) == capacity["unsafe_host_count"] > 0
    free_disk = (each["resources"][2] for each in stranded)
    assert sum(disk["capacity"] - disk["used"] for disk in free_disk) == sum(
        zone["stranded"]["DISK_GB"] for zone in capacity["zones"]
    )
    selected = demo.api("/hosts?zone=east&aggregate=rack2&state=disabled")["hosts"]
    assert [(each["name"], each["problem"]) for each in selected] == [
        ("cmp-207", "is disabled (firmware upgrade)")
    ]


def test_as_many_can_be_tried_as_capacity_counts(demo, browser):
    fit = {(room["flavor"], room["zone"]): room["fit"] for room in demo.api("/capacity")["flavors"]}
    browser.open(f"{demo.url}/what-if")
    text = browser.submit(flavor="m1.large", zone="east", count=500)
    assert f"{fit['m1.large', 'east']} of 500 would fit" in text
    assert "The next request" in text
    browser.follow("Change the request")
    assert "lacks the trait CUSTOM_X" in browser.submit(count=1, extra_specs="trait:CUSTOM_X=required")
    assert demo.api("/try?flavor=m1.large&zone=east&count=499")["fit"] == fit["m1.large", "east"]


def test_a_drain_is_previewed_and_its_plan_downloaded(demo, browser):
    browser.open(f"{demo.url}/hosts/cmp-102")
    assert "It empties 1 of 1 host." in browser.follow("Preview a drain")
    browser.link("Download the plan").send_keys(Keys.ENTER)
    wait_for("the download", (path := browser.downloads / "plan.json").exists)
    plan = plans.read(json.loads(path.read_text()))
    assert {move.id for move in plan.moves} == {
        each["id"] for each in demo.api("/hosts/cmp-102")["residents"]
    }


@pytest.mark.parametrize(
    ("path", "status", "problem"),
    [
        ("/try?flavor=m1.lrage", 400, "did you mean m1.large?"),
        ("/try?vcpus=2", 400, "a server needs a flavor, or vCPUs and memory"),
        ("/try?flavor=m1.large&count=1001", 400, "a whole number from 1 to 1,000"),
        ("/try?flavor=m1.large&zone=north", 400, "no availability zone is named 'north'"),
        ("/try?flavor=m1.large&extra_specs=x", 400, "not of the form key=value"),
        ("/drain?hosts=cmp-999", 400, "no host is named 'cmp-999'"),
        ("/drain", 400, "name from 1 to 100 hosts"),
        ("/search?q=" + "x" * 1001, 400, "at most 1,000 characters"),
        ("/hosts?kind=network", 404, "has only compute and volume"),
        ("/hosts/nobody", 404, "no host or pool is named 'nobody'"),
        ("/decisions/nothing", 404, "no decision is recorded"),
    ],
)
def test_a_mistake_is_named(demo, path, status, problem):
    assert problem in demo.api(path)["error"]
    assert demo.request(path).status == status


def test_it_answers_only_reads_for_its_own_name(demo):
    for name in (
        "evil.example",
        f"evil.example:{demo.port}",
        "localhost.evil.example",
        "a@localhost",
        "192.0.2.1",
    ):
        assert demo.request("/metrics", Host=name).status == 400
    for name in ("localhost:8080", f"[::1]:{demo.port}"):
        assert demo.request("/", Host=name).status == 200
    assert demo.request("/drain?hosts=cmp-102", "POST").status == 405
    assert demo.request("/hosts?endpoint=x&_scheme=javascript&_external=1").status == 200
    for path in ("/", "/nowhere", "/api/v1/hosts"):
        assert demo.request(path).headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_a_flood_of_questions_is_bounded_and_other_pages_still_answer(demo):
    def ask(number):
        return demo.request(f"/api/v1/try?flavor=m1.small&count={900 + number}")

    with ThreadPoolExecutor(20) as threads:
        responses = list(threads.map(ask, range(40)))
    refused = [response for response in responses if response.status == 429]
    assert ({response.status for response in responses} - {200, 202, 429}, len(refused) > 10) == (set(), True)
    assert refused[0].headers["Retry-After"]
    assert [demo.request(path).status for path in ("/", "/hosts", "/metrics")] == [200] * 3
    wait_for("the queue to empty", lambda: ask(99).status == 200)
