"""What to do about a refusal, where the evidence shows it."""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from schedsvc.compute.refusal import EMPTY
from schedsvc.engine import specs
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.reasons import KEY_MISSING, STATES, Obstacle
from schedsvc.engine.record import PLUGIN_ERROR, Miss, Record
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.records import CAUSE_NOT_KEPT
from schedsvc.snapshot.sandbox import Sandbox
from schedsvc.volume.names import backend_of

WORTH_A_REPLAY = (EMPTY, CAUSE_NOT_KEPT)
"""The codes of refusals that were stored with neither a funnel nor a diagnosis."""

_MOST_LISTED = 6
_MOST_COMPARED = 5000
_CLOSE_ENOUGH = 0.6
_CRAMPED_OPERATOR = re.compile(r"(<is>|<in>|<or>|s?(?:==|!=|<=|>=))(\S.*)")

_MISMATCHES = ("capability_mismatch", "capability_not_comparable", "aggregate_mismatch")
_ABSENCES = {
    **STATES,
    "cell_unreachable": "does not answer",
    "no_report_yet": "is up but has sent no report; `schedsvc refresh` asks for one",
}
_ADVICE = {
    "attempts_spent": "The scheduler found room each time, and the host then failed. Its log has the error.",
    "group_is_full_here": "Every host that would do has its limit of this anti-affinity group's servers. "
    "Add hosts, raise max_server_per_host, or use soft-anti-affinity.",
    "group_is_elsewhere": "The group's affinity policy allows only the host that its servers are on.",
    "placement_unreachable": "This says nothing about capacity. `schedsvc check` tests the way to Placement.",
    "no_hosts": "No host has registered. Check that the backends or compute nodes are running.",
    "aggregate_not_in_placement": "`nova-manage placement sync_aggregates` copies Nova's aggregates there.",
    "no_resource_provider": "nova-compute creates the provider. Its log says why it could not.",
    "no_report_yet": "`schedsvc refresh` asks every backend for a report.",
    PLUGIN_ERROR: "A plugin raised an error. That is a fault in the plugin or in what the host reports.",
}


def is_mismatch(code: str | None) -> bool:
    """Whether the reason lies in what a host is, and not in how full it is."""
    return (code or "").startswith(("capability_", "aggregate_", "wrong_zone", "trait_", "resource_"))


def literal(operand: object) -> Any:
    """The value of an operand, whether it is fresh or was read back from a record."""
    try:
        return ast.literal_eval(quoted(operand))
    except (ValueError, SyntaxError):
        return None


def listing(items: Iterable[str]) -> str:
    names = list(items)
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED - 1 :] = [f"{len(names) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def near_match(word: str, known: Iterable[object]) -> str | None:
    folded = {each.strip().lower(): each for each in list(known)[:_MOST_COMPARED] if isinstance(each, str)}
    close = difflib.get_close_matches(word.strip().lower(), folded, n=1, cutoff=_CLOSE_ENOUGH)
    return folded[close[0]] if close and folded[close[0]] != word else None


def standing(why: Rejection) -> str:
    """What is the matter with a host that takes no work, to follow its name."""
    if why.code not in _ABSENCES:
        return f"is set aside: {why}"
    return _ABSENCES[why.code] + (f" ({plain(why.subject)})" if why.subject else "")


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matches(wanted: str, value: object) -> bool:
    try:
        return any(map(specs.matcher(wanted), _items(value)))
    except TypeError:
        return False


def _respelt(wanted: str, values: Sequence[object]) -> tuple[str, str] | None:
    """The spec that was probably meant, and why this one is not it."""
    word = wanted.strip()
    if (cramped := _CRAMPED_OPERATOR.fullmatch(word)) and _matches(
        f"{cramped[1]} {cramped[2]}", list(values)
    ):
        return f"{cramped[1]} {cramped[2]}", "an operator needs a space after it"
    if word.lower() in ("true", "false") and any(value is (word.lower() == "true") for value in values):
        return f"<is> {word.capitalize()}", "plain text never equals a boolean"
    numbers = [value for value in values if type(value) in (int, float)]
    if " " not in word and _matches(f"== {word}", numbers):
        return f"== {word}", "plain text never equals a number"
    return None


@dataclass
class _Detective:
    entry: Entry
    noun: str
    today: Sandbox[Any] | None
    request: Any
    """The refused request, if it is known in full."""
    named: set[str] = field(default_factory=set)
    """The absent hosts that a hint has told of already."""
    meant: list[str] = field(default_factory=list)
    """The hosts that have the spec on which the last ones failed."""

    @cached_property
    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        return self.today.traits() if self.today else {}

    @cached_property
    def now(self) -> Entry | None:
        """The same request on today's state."""
        return self.today.decide(self.request).entry if self.today and self.request is not None else None

    def hints(self) -> Iterator[str]:
        yield from self.entry.hints
        if advice := _ADVICE.get(self.entry.cause_code or ""):
            yield advice
        if (record := self.entry.record) is None or record.chosen:
            yield from self._replayed() if self.entry.code in WORTH_A_REPLAY else ()
            return
        diagnosis, stage = record.diagnosis, record.rejecting_stage
        misses = [cause.miss for cause in diagnosis.causes] if diagnosis else stage.reasons if stage else ()
        for miss in misses:
            yield from self._about(miss.rejection, record)
        yield from self._roomiest(record)
        if self.meant and (target := self.entry.request.get("target")):
            moving = " A retype with the migration policy on-demand may move." * (
                self.entry.operation == "retype"
            )
            yield f"This request could only use {plain(target)}.{moving}"
        yield from self._replayed()
        if diagnosis and diagnosis.obstacle > Obstacle.WRONG_ZONE:
            return
        down = [miss for each in record.stages for miss in each.reasons if miss.rejection.code in _ABSENCES]
        for miss in (*record.absent, *down):
            others = f" So too for {miss.count - 1:,} more." if miss.count > 1 else ""
            if others or miss.host not in self.named:
                yield f"{plain(miss.host)} {standing(miss.rejection)}.{others}"

    def _about(self, why: Rejection, record: Record) -> Iterator[str]:
        wanted = literal(why.wanted)
        if why.code in _MISMATCHES + KEY_MISSING and isinstance(wanted, str):
            yield from self._spec(why, wanted, record)
        elif why.code == "wrong_zone":
            zones = [member.zone for member in self.today.members()] if self.today else _found(record, why)
            known = self.today is not None or record.diagnosis is None
            if known and zones and not any(zone in zones for zone in _items(wanted)):
                close = near_match(str(wanted), zones)
                hint = (
                    f"No working {self.noun} is in zone {quoted(wanted)}; there are some in {_offer(zones)}."
                )
                yield hint + (f" Did you mean {quoted(close)}?" if close and not record.absent else "")

    def _spec(self, why: Rejection, wanted: str, record: Record) -> Iterator[str]:
        key, spec = why.subject, f"{plain(why.subject)}={quoted(wanted)}"
        having = {name: traits[key] for name, traits in self.traits.items() if key in traits}
        if suitable := [name for name, value in having.items() if _matches(wanted, value)]:
            # The spec is right, and something else was the matter with the hosts that it means.
            gone = self.today.absences() if self.today else {}
            if dead := [
                b for b in map(backend_of, suitable) if b in gone and _was_absent(record, b, gone[b])
            ]:
                self.named.add(dead[0])
                yield f"{plain(dead[0])} has {spec}, but it {standing(gone[dead[0]])}."
            else:
                self.meant = suitable
                yield f"The spec {spec} is met by {listing(map(plain, suitable))}, so it is not mistyped."
            return
        values = [item for value in having.values() or _found(record, why) for item in _items(value)]
        if not values:
            close = near_match(key, {name for traits in self.traits.values() for name in traits})
            if why.code in KEY_MISSING and self.traits:
                yield f"No {self.noun} has the key {quoted(key)}." + (
                    f" Did you mean {quoted(close)}?" * bool(close)
                )
        elif respelt := _respelt(wanted, values):
            yield f"Write {plain(key)}={quoted(respelt[0])} in place of {spec}: {respelt[1]}."
        else:
            # Without the whole fleet, the value may be right for a host that dropped out earlier.
            whole = having or not (record.absent or any(0 < s.after < s.before for s in record.stages))
            unheard = any(miss.rejection.code in ("no_report_yet", "bad_report") for miss in record.absent)
            close = (
                near_match(wanted, values) if whole and not unheard and " " not in wanted.strip() else None
            )
            hint = f"The request has {spec}; {self.noun}s offer {_offer(values)}."
            yield hint + (f" Did you mean {quoted(close)}?" if close else "")

    def _replayed(self) -> Iterator[str]:
        if (now := self.now) is None:
            return
        if now.chosen:
            yield f"On today's state the same request would go to {plain(now.chosen)}."
        elif now.record and now.record.diagnosis and now.cause_code != self.entry.cause_code:
            yield f"On today's state the cause would be: {now.cause}."

    def _roomiest(self, record: Record) -> Iterator[str]:
        """A record from before there were diagnoses knows only the pools that reached the capacity check."""
        diagnosis = record.diagnosis or (self.now and self.now.record and self.now.record.diagnosis)
        if diagnosis:
            miss, words = diagnosis.roomiest, "that suits the request in every other way has room for"
        else:
            miss, words = next(iter(record.nearest), None), "that reached the capacity check had room for"
        if miss and miss.rejection.code == "not_enough_space":
            held = miss.rejection.subject.partition(", with ")[2].replace(" in", " GB in")
            if isinstance(room := literal(miss.rejection.found), int | float):
                yield (
                    f"The roomiest {self.noun} {words} {room:,} GB: {plain(miss.host)}"
                    + (f", with {held}." if held else ".")
                )


def _was_absent(record: Record, name: str, why: Rejection) -> bool:
    """A record names one host for each cause, and counts the rest."""
    return any(m.host == name or (m.count > 1 and m.rejection.code == why.code) for m in record.absent)


def _found(record: Record, like: Rejection) -> list[Any]:
    misses: list[Miss] = [*record.nearest, *(miss for stage in record.stages for miss in stage.reasons)]
    alike = (
        m.rejection for m in misses if (m.rejection.code, m.rejection.subject) == (like.code, like.subject)
    )
    return [literal(why.found) for why in alike if "found" in why.operands()]


def _offer(values: Iterable[object]) -> str:
    return listing(text for text, _ in Counter(map(quoted, values)).most_common())


def for_refusal(entry: Entry, noun: str, today: Sandbox[Any] | None = None, request: Any = None) -> list[str]:
    """More can be said with today's fleet, and more again with the whole request."""
    if entry.chosen:
        return list(entry.hints)
    return list(dict.fromkeys(_Detective(entry, noun, today, request).hints()))
