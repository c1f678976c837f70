"""Run in Nova's or Cinder's environment: read a JSON list of cases, and print our result for each."""

import json
import sys

from schedsvc.config.loading import ConfigError
from tests.compute import compute_cases
from tests.snapshot.deciding import decide_case


def _reasons(record):
    return {miss.host: f"{stage.name}: {miss.rejection}" for stage in record.stages for miss in stage.reasons}


def _volume(case):
    verdict = decide_case(case)
    return {"passing": verdict.passing, "reasons": _reasons(verdict.record)}


def _compute(case):
    choices = compute_cases.select(case, case["servers"])
    return {
        "passing": sorted(host.name for host in choices.passing),
        "picks": [
            {
                "host": pick.chosen.host.name,
                "weight": round(pick.record.leaders[0].total, 9),
                "limits": sorted(pick.chosen.limits),
            }
            for pick in choices.picks
        ],
        "reasons": _reasons(choices.picks[0].record if choices.picks else choices.refusal),
    }


def main():
    answers = []
    for case in json.load(sys.stdin):
        try:
            answers.append((_volume if case["service"] == "volume" else _compute)(case))
        except ConfigError as error:
            answers.append({"error": str(error)})
        answers[-1]["imported"] = sorted({"nova", "cinder", "schedsvc.bridge"} & set(sys.modules))
    json.dump(answers, sys.stdout)
