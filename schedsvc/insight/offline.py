"""Make a sandbox of a case or a snapshot."""

from collections.abc import Sequence
from typing import Any

from schedsvc.compute.census import Census
from schedsvc.config import compute, volume
from schedsvc.engine.text import quoted
from schedsvc.insight import cases, hosts, pools
from schedsvc.insight.cases import CaseError
from schedsvc.insight.sandbox import Sandbox

KINDS = ("volume", "compute")


def kind_of(case: dict[str, Any]) -> str:
    kind = cases.expect(case.get("service"), str, "service").strip().lower()
    if kind not in KINDS:
        raise CaseError(f"service is {quoted(kind)}; it must be {' or '.join(KINDS)}")
    return kind


def sandbox(case: dict[str, Any], files: Sequence[str] = ()) -> Sandbox[Any]:
    """The options in `files` come on top of the case's own."""
    kind = kind_of(case)
    with cases.configuration(case, files) as conf:
        if case.get("origin") == "standalone":
            from schedsvc.insight import driven  # Slow to import, and seldom needed.

            return driven.from_case(case, conf, kind)
        if kind == "volume":
            return pools.from_case(case, volume.load_policy(conf), conf.max_over_subscription_ratio)
        policy = compute.load_policy(conf)
        return hosts.from_case(
            case, policy, Census(compute.hardware_settings(conf)), compute.default_ratios(conf)
        )


def request_in(case: dict[str, Any], of: Sandbox[Any]) -> Any:
    return of.read(cases.expect(case.get("request"), dict, "request"), cases.seed(case))
