"""Hosts that were planned on a copy of the cache are kept only if they pass on the cache as it is now."""

from dataclasses import replace

import pytest

from schedsvc.compute.filters.affinity import ServerGroupAffinityFilter, ServerGroupAntiAffinityFilter
from schedsvc.compute.filters.service import ComputeFilter
from schedsvc.compute.host import ComputeService, Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import ComputeRequest, Flavor, Group
from schedsvc.compute.selector import HostSelector
from schedsvc.engine import checkpoints
from schedsvc.engine.contracts import Filter, Rejection, Weigher
from schedsvc.engine.policy import Policy

REQUEST = ComputeRequest(Flavor("small", 1, 1, 1))
SERVERS = ["s1", "s2", "s3"]


class HasMemory(Filter):
    def check(self, host, prepared):
        return None if host.free_ram_mb > 0 else Rejection("not_enough_room")


class Stacking(Weigher):
    def weigh(self, host, prepared):
        return -host.free_ram_mb


KINDS = (ComputeFilter, HasMemory, ServerGroupAffinityFilter, ServerGroupAntiAffinityFilter)
POLICY = Policy([(kind.__name__, kind({})) for kind in KINDS], [("Stacking", Stacking({}))])


@pytest.fixture
def cache():
    made = HostCache({})
    for name in "abcdef":
        made.put(Host(name, name, name, free_ram_mb=2))
    return made


def select(cache, request=REQUEST, planned=None):
    return HostSelector(POLICY, cache).select(request, SERVERS, 1, planned=planned)


def hosts(choices):
    assert [pick.request.server for pick in choices.picks] == SERVERS
    return "".join(pick.chosen.host.name for pick in choices.picks), choices.picks[0].alternates[0].host.name


def take(cache, name):
    cache.assume(name, object(), AssumedUsage.of(REQUEST))


def disable(cache, name):
    cache.put(replace(cache.reported[name], service=ComputeService(disabled=True)))


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        (take, "f", ("aab", "c")),
        (take, "b", ("aab", "c")),
        (take, "a", ("abb", "c")),
        (disable, "a", ("bcb", "d")),
        (disable, "c", ("aab", "d")),
        (HostCache.remove, "b", ("aac", "d")),
    ],
)
def test_only_the_hosts_that_no_longer_pass_are_replaced(cache, change, name, expected):
    planned = select(cache.copy())
    assert hosts(planned) == ("aab", "c")
    change(cache, name)
    before = list(cache.fleet.hosts())
    assert (hosts(select(cache, planned=planned)), list(cache.fleet.hosts())) == (expected, before)


def test_a_member_placed_meanwhile_counts_though_no_host_has_changed(cache):
    apart = replace(REQUEST, group=Group("g", "anti-affinity"))
    planned = select(cache.copy(), apart)
    assert hosts(planned) == ("abc", "d")
    assert hosts(select(cache, apart.expecting({"other": ("b", "g")}), planned)) == ("adc", "e")


def test_a_copy_changes_independently(cache):
    select(cache)
    copy = cache.copy()
    disable(cache, "a")
    take(copy, "d")
    assert (hosts(select(cache)), hosts(select(copy))) == (("bbc", "d"), ("daa", "b"))


def test_a_decision_that_is_cancelled_at_any_checkpoint_leaves_the_cache_unchanged(cache):
    before, reached = list(cache.fleet.hosts()), []
    with checkpoints.calling(lambda: reached.append(True)):
        select(cache)
    assert len(reached) > len(SERVERS)
    for count in range(len(reached)):
        left = list(range(count))

        def hook(left=left):
            if not left:
                raise checkpoints.Cancelled
            left.pop()

        with pytest.raises(checkpoints.Cancelled), checkpoints.calling(hook):
            select(cache)
        assert list(cache.fleet.hosts()) == before
