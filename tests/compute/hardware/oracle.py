import json
import subprocess
from pathlib import Path


def ask_stock(nova_env, cases, timeout=None):
    # Isolated, so that this folder's modules do not shadow Nova's dependencies.
    argv = [nova_env / "bin/python", "-I", "-W", "ignore", Path(__file__).with_name("stock.py")]
    done = subprocess.run(argv, input=json.dumps(cases), capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)
