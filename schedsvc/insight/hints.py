"""Suggest what to do about a refusal. A hint is given only if the record or the current state supports it."""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from schedsvc.compute.refusal import EMPTY
from schedsvc.engine import specs
from schedsvc.engine.contracts import R, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.reasons import KEY_MISSING, STATES, Obstacle
from schedsvc.engine.record import PLUGIN_ERROR, Miss, Record
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.records import CAUSE_NOT_KEPT
from schedsvc.snapshot.sandbox import Sandbox
from schedsvc.volume.names import backend_of

NEEDS_REPLAY = (EMPTY, CAUSE_NOT_KEPT)
"""Refusals with these codes have no filter results or diagnosis, so only a replay can explain them."""

_MAX_LISTED = 6
_MAX_COMPARED = 5000
_MIN_SIMILARITY = 0.6
_UNSPACED_OPERATOR = re.compile(r"(<is>|<in>|<or>|s?(?:==|!=|<=|>=))(\S.*)")

_MISMATCHES = ("capability_mismatch", "capability_not_comparable", "aggregate_mismatch")
_UNUSABLE_STATES = {
    **STATES,
    "cell_unreachable": "does not respond",
    "no_report_yet": "is up but has sent no report; `schedsvc refresh` asks for one",
}
_ADVICE = {
    "attempts_spent": "Each attempt found a host, which then failed. That host's log has the error.",
    "group_is_full_here": "Every suitable host has reached this anti-affinity group's server limit. "
    "Add hosts, raise max_server_per_host, or use soft-anti-affinity.",
    "group_is_elsewhere": "The group's affinity policy allows only the host that its servers are on.",
    "placement_unreachable": "This says nothing about capacity. `schedsvc check` tests the Placement API.",
    "no_hosts": "No host has registered. Check that the backends or compute nodes are running.",
    "aggregate_not_in_placement": "`nova-manage placement sync_aggregates` copies Nova's aggregates there.",
    "no_resource_provider": "nova-compute creates the provider. Its log says why it could not.",
    "no_report_yet": "`schedsvc refresh` asks every backend for a report.",
    PLUGIN_ERROR: "A plugin raised an error. The fault is in the plugin or in the host's report.",
}


def is_mismatch(code: str | None) -> bool:
    """Return whether the code is about a host's properties rather than its free capacity."""
    return (code or "").startswith(("capability_", "aggregate_", "wrong_zone", "trait_", "resource_"))


def _literal(operand: object) -> object:
    """Return the value of a rejection's operand, which a stored record holds as a Python literal."""
    try:
        return ast.literal_eval(quoted(operand))
    except (ValueError, SyntaxError):
        return None


def _join(items: Iterable[str]) -> str:
    names = list(items)
    if len(names) > _MAX_LISTED:
        names[_MAX_LISTED - 1 :] = [f"{len(names) - _MAX_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def near_match(word: str, known: Iterable[object]) -> str | None:
    folded = {name.strip().lower(): name for name in list(known)[:_MAX_COMPARED] if isinstance(name, str)}
    close = difflib.get_close_matches(word.strip().lower(), folded, n=1, cutoff=_MIN_SIMILARITY)
    return folded[close[0]] if close and folded[close[0]] != word else None


def _did_you_mean(word: str, known: Iterable[object]) -> str:
    return f" Did you mean {quoted(close)}?" if (close := near_match(word, known)) else ""


def standing(why: Rejection) -> str:
    """Describe why a host is unusable, as a phrase that follows its name, such as "is disabled"."""
    if why.code not in _UNUSABLE_STATES:
        return f"is excluded: {why}"
    return _UNUSABLE_STATES[why.code] + (f" ({plain(why.subject)})" if why.subject else "")


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _matches(wanted: str, value: object) -> bool:
    try:
        return any(map(specs.matcher(wanted), _items(value)))
    except TypeError:
        return False


def _corrected_spec(wanted: str, values: Sequence[object]) -> tuple[str, str] | None:
    """Return the extra spec value that was probably meant, and what is wrong with the given one."""
    word = wanted.strip()
    unspaced = _UNSPACED_OPERATOR.fullmatch(word)
    if unspaced and _matches(spaced := f"{unspaced[1]} {unspaced[2]}", list(values)):
        return spaced, "an operator needs a space after it"
    if word.lower() in ("true", "false") and any(value is (word.lower() == "true") for value in values):
        return f"<is> {word.capitalize()}", "plain text never equals a boolean"
    numbers = [value for value in values if type(value) in (int, float)]
    if " " not in word and _matches(f"== {word}", numbers):
        return f"== {word}", "plain text never equals a number"
    return None


@dataclass
class _HintFinder(Generic[R]):
    entry: Entry
    noun: str
    sandbox: Sandbox[R] | None
    request: R | None
    """The refused request, if it is known in full."""
    mentioned: set[str] = field(default_factory=set)
    """The unusable hosts that an earlier hint has named."""
    matching: list[str] = field(default_factory=list)
    """The hosts that satisfy the extra spec that rejected the last candidates."""

    @cached_property
    def traits(self) -> Mapping[str, Mapping[str, object]]:
        return self.sandbox.capabilities() if self.sandbox else {}

    @cached_property
    def replay(self) -> Entry | None:
        """The decision that the same request gets on the current state."""
        if self.sandbox is None or self.request is None:
            return None
        return self.sandbox.decide(self.request).entry

    def hints(self) -> Iterator[str]:
        yield from self.entry.hints
        if advice := _ADVICE.get(self.entry.cause_code or ""):
            yield advice
        if (record := self.entry.record) is None or record.chosen:
            yield from self._replay_hints() if self.entry.code in NEEDS_REPLAY else ()
            return
        diagnosis, stage = record.diagnosis, record.rejecting_stage
        misses = [cause.miss for cause in diagnosis.causes] if diagnosis else stage.reasons if stage else ()
        for miss in misses:
            yield from self._rejection_hints(miss.rejection, record)
        yield from self._free_space_hints(record)
        if self.matching and (target := self.entry.request.get("target")):
            retype = " A retype with the migration policy on-demand can migrate the volume."
            yield f"This request could only use {plain(target)}." + retype * (
                self.entry.operation == "retype"
            )
        yield from self._replay_hints()
        if diagnosis and diagnosis.obstacle > Obstacle.WRONG_ZONE:
            return
        down = [
            miss for step in record.stages for miss in step.reasons if miss.rejection.code in _UNUSABLE_STATES
        ]
        for miss in (*record.absent, *down):
            others = f" The same applies to {miss.count - 1:,} more." if miss.count > 1 else ""
            if others or miss.host not in self.mentioned:
                yield f"{plain(miss.host)} {standing(miss.rejection)}.{others}"

    def _rejection_hints(self, why: Rejection, record: Record) -> Iterator[str]:
        wanted = _literal(why.wanted)
        if why.code in _MISMATCHES + KEY_MISSING and isinstance(wanted, str):
            yield from self._spec_hints(why, wanted, record)
        elif why.code == "wrong_zone":
            zones = (
                [host.zone for host in self.sandbox.host_views()]
                if self.sandbox
                else _recorded_values(record, why)
            )
            known = self.sandbox is not None or record.diagnosis is None
            if known and zones and not any(zone in zones for zone in _items(wanted)):
                others = _by_frequency(zones)
                hint = f"No working {self.noun} is in zone {quoted(wanted)}; there are some in {others}."
                yield hint + ("" if record.absent else _did_you_mean(str(wanted), zones))

    def _spec_hints(self, why: Rejection, wanted: str, record: Record) -> Iterator[str]:
        key, spec = why.subject, f"{plain(why.subject)}={quoted(wanted)}"
        host_values = {name: traits[key] for name, traits in self.traits.items() if key in traits}
        if suitable := [name for name, value in host_values.items() if _matches(wanted, value)]:
            # The spec is right, so the hosts that satisfy it were rejected for another reason.
            absent = self.sandbox.excluded() if self.sandbox else {}
            backends = map(backend_of, suitable)
            if down := [
                name for name in backends if name in absent and _was_absent(record, name, absent[name])
            ]:
                self.mentioned.add(down[0])
                yield f"{plain(down[0])} has {spec}, but it {standing(absent[down[0]])}."
            else:
                self.matching = suitable
                yield f"The spec {spec} is met by {_join(map(plain, suitable))}, so it is not mistyped."
            return
        values = [
            item for value in host_values.values() or _recorded_values(record, why) for item in _items(value)
        ]
        if not values:
            if why.code in KEY_MISSING and self.traits:
                keys = {name for traits in self.traits.values() for name in traits}
                yield f"No {self.noun} has the key {quoted(key)}.{_did_you_mean(key, keys)}"
        elif corrected := _corrected_spec(wanted, values):
            yield f"Write {plain(key)}={quoted(corrected[0])} in place of {spec}: {corrected[1]}."
        else:
            # Without the whole fleet, the value may be right for a host that an earlier filter rejected.
            is_complete = host_values or not (
                record.absent or any(0 < s.after < s.before for s in record.stages)
            )
            unreported = any(miss.rejection.code in ("no_report_yet", "bad_report") for miss in record.absent)
            can_suggest = is_complete and not unreported and " " not in wanted.strip()
            hint = f"The request has {spec}; {self.noun}s offer {_by_frequency(values)}."
            yield hint + (_did_you_mean(wanted, values) if can_suggest else "")

    def _replay_hints(self) -> Iterator[str]:
        if (replay := self.replay) is None:
            return
        if replay.chosen:
            yield f"On the current state the same request would go to {plain(replay.chosen)}."
        elif replay.record and replay.record.diagnosis and replay.cause_code != self.entry.cause_code:
            yield f"On the current state the cause would be: {replay.cause}."

    def _free_space_hints(self, record: Record) -> Iterator[str]:
        """Name the pool with the most space. An older record has only those that reached CapacityFilter."""
        diagnosis = record.diagnosis or (self.replay and self.replay.record and self.replay.record.diagnosis)
        if diagnosis:
            miss, words = diagnosis.roomiest, "that suits the request in every other way has room for"
        else:
            miss, words = next(iter(record.nearest), None), "that reached the capacity check had room for"
        if miss and miss.rejection.code == "not_enough_space":
            in_flight = miss.rejection.subject.partition(", with ")[2].replace(" in", " GB in")
            if isinstance(room := _literal(miss.rejection.found), int | float):
                hint = f"The best {self.noun} {words} {room:,} GB: {plain(miss.host)}"
                yield hint + (f", with {in_flight}." if in_flight else ".")


def _was_absent(record: Record, name: str, why: Rejection) -> bool:
    """Return whether the host may have been unusable then. A record names only one host per cause."""
    return any(m.host == name or (m.count > 1 and m.rejection.code == why.code) for m in record.absent)


def _recorded_values(record: Record, like: Rejection) -> list[object]:
    """Return the hosts' values from the recorded rejections that have the same code and subject."""
    misses: list[Miss] = [*record.nearest, *(miss for stage in record.stages for miss in stage.reasons)]
    alike = [m.rejection for m in misses if m.rejection.code == like.code]
    return [_literal(why.found) for why in alike if why.subject == like.subject and "found" in why.operands()]


def _by_frequency(values: Iterable[object]) -> str:
    return _join(text for text, _ in Counter(map(quoted, values)).most_common())


def for_refusal(
    entry: Entry, noun: str, sandbox: Sandbox[R] | None = None, request: R | None = None
) -> list[str]:
    """Return the hints for a decision. The current state and the full request each allow more hints."""
    if entry.chosen:
        return list(entry.hints)
    return list(dict.fromkeys(_HintFinder(entry, noun, sandbox, request).hints()))
