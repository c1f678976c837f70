"""Validate a plan, and fill in what one that has only the required keys leaves out."""

from collections.abc import Mapping

import msgspec

from schedsvc.engine import fields
from schedsvc.engine.text import plain, quoted
from schedsvc.planner.cloud import Method
from schedsvc.planner.plan import FORMAT, Plan
from schedsvc.snapshot.cases import CaseError


def read(document: Mapping[str, object]) -> Plan:
    if "waves" not in document:
        raise CaseError("is not a plan: it has no `waves`. Make one with `schedsvc plan ... -o FILE`")
    if (version := fields.whole(document.get("format"), "format")) != FORMAT:
        raise CaseError(f"has format {version}, and this schedsvc reads only {FORMAT}")
    try:
        plan = msgspec.convert(document, Plan, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise CaseError(f"is not a valid plan: {plain(error)}") from None
    names = [name for move in plan.moves for name in (move.source, move.destination)]
    names += [name for wave in plan.waves for name in wave.emptied]
    plan.service = plan.service or (
        "volume" if any("@" in name or "#" in name for name in names) else "compute"
    )
    _check_moves(plan)
    if plan.kind is None:
        plan.kind = "maintenance" if _refills_a_host(plan) else "drain"
    return plan


def _check_moves(plan: Plan) -> None:
    methods = (None, Method.VOLUME) if plan.service == "volume" else (None, Method.LIVE, Method.COLD)
    last_host: dict[str, str] = {}
    for number, wave in enumerate(plan.waves, 1):
        seen = set()
        for move in wave.moves:
            where = f"wave {number} moves {quoted(move.id)}"
            if not (move.id and move.source and move.destination):
                raise CaseError(f"{where} with an empty `id`, `from` or `to`")
            if move.id in seen:
                raise CaseError(f"{where} twice")
            if move.source == move.destination:
                raise CaseError(f"{where} to the host that it is on")
            if last_host.get(move.id, move.source) != move.source:
                raise CaseError(
                    f"{where} from {plain(move.source)}, but it is on {plain(last_host[move.id])} by then"
                )
            if move.method not in methods:
                raise CaseError(
                    f"{where} by the method {move.method}, which a {plan.service} plan cannot use"
                )
            seen.add(move.id)
            last_host[move.id] = move.destination


def _refills_a_host(plan: Plan) -> bool:
    emptied: set[str] = set()
    for wave in plan.waves:
        if any(move.destination in emptied for move in wave.moves):
            return True
        emptied.update(wave.emptied)
    return False
