"""`schedsvc check`: report whether a configuration is safe to run."""

import argparse
from collections import Counter
from dataclasses import asdict

from schedsvc.cli import common, screen
from schedsvc.config.loading import ConfigError
from schedsvc.frontends import detection
from schedsvc.insight.check import run as checks
from schedsvc.insight.check.findings import Finding

_STYLES = {"ok": None, "warn": screen.WARNING, "fail": screen.BAD, "skip": screen.FAINT}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check the plugins, the options, the broker, the database and, for Nova, Placement, and say how to "
        "fix each problem. Nothing is written. The exit status is 1 if a check fails; warnings leave it 0."
    )
    parser.add_argument("--offline", action="store_true", help="read only the files, and contact no server")
    common.add_cloud(parser)


def _check(args: argparse.Namespace) -> tuple[str | None, list[Finding]]:
    """Return the service that the files are for, and the findings."""
    try:
        inspector = detection.open_inspector(args.conf, args.service, online=not args.offline)
    except ConfigError as error:
        fix = "correct the file; the daemon would not start on it"
        return args.service, [Finding("files", "fail", str(error), fix)]
    return inspector.name, checks.run(inspector, online=not args.offline, detected=not args.service)


@common.reporting
def run(args: argparse.Namespace) -> int:
    service, findings = _check(args)
    counts = Counter(finding.verdict for finding in findings)
    if args.json:
        screen.emit({"service": service, "ok": not counts["fail"], "checks": list(map(asdict, findings))})
        return int(bool(counts["fail"]))
    for finding in findings:
        verdict = finding.verdict.upper() if finding.verdict in ("warn", "fail") else finding.verdict
        lead = f"{verdict:<4}  {finding.topic:<11}  "
        screen.paragraph(finding.detail, lead, _STYLES[finding.verdict])
        screen.paragraph(finding.fix and f"Fix: {finding.fix}", " " * len(lead))
    screen.say()
    warnings = screen.counted(counts["warn"], "warning")
    if counts["fail"]:
        screen.say(f"Not safe to run: {screen.counted(counts['fail'], 'failure')}, {warnings}.", screen.BAD)
    else:
        screen.say(f"{'The files are sound' if args.offline else 'Safe to run'}: {warnings}.", screen.GOOD)
    return int(bool(counts["fail"]))
