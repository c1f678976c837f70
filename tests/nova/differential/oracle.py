"""Run a script in Nova's environment. A relative path names one beside this file."""

import json
import os
import subprocess
from pathlib import Path

from tests.lab.nova.services import NO_EVENTLET


def ask_stock(env, script, cases, folder):
    """Return the script's answer to each case."""
    cases_file, answers = folder / "cases.jsonl", folder / "answers.jsonl"
    cases_file.write_text("".join(json.dumps(case) + "\n" for case in cases))
    command = [env / "bin/python", Path(__file__).parent / script, cases_file, answers]
    variables = {**os.environ, **NO_EVENTLET}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    with answers.open() as lines:
        return [json.loads(line) for line in lines]
