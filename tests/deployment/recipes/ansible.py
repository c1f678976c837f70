"""Render a role's templates with Ansible itself, on the role's own defaults."""

import json
from pathlib import Path

from tests.deployment.recipes.containers import run
from tests.lab.environments import environment


def render(tmp, texts, defaults, overrides, variables, environment_variables=None, inventory=""):
    """Return what each Jinja expression in `texts` comes to. Later files of variables win."""
    env = environment(Path(__file__).with_name("ansible-requirements.txt"))
    copy = {"content": "{{ wanted | to_json }}", "dest": str(tmp / "rendered.json")}
    play = {
        "hosts": "localhost",
        "vars_files": list(map(str, [*defaults, *overrides])),
        "tasks": [{"ansible.builtin.copy": copy, "vars": {"wanted": texts}}],
    }
    (tmp / "play.yml").write_text(json.dumps([play]))
    (tmp / "variables.json").write_text(json.dumps(variables))
    (tmp / "hosts").write_text(f"localhost ansible_connection=local\n{inventory}")
    argv = [
        env / "bin/ansible-playbook",
        "-i",
        tmp / "hosts",
        "-e",
        f"@{tmp}/variables.json",
        tmp / "play.yml",
    ]
    base = {"PATH": "/usr/sbin:/usr/bin", "HOME": str(tmp), "LC_ALL": "C.UTF-8"}
    base["ANSIBLE_PYTHON_INTERPRETER"] = str(env / "bin/python")
    run(*argv, env=base | (environment_variables or {}), input="")
    return json.loads((tmp / "rendered.json").read_text())


def template(path):
    return f"{{{{ lookup('ansible.builtin.template', '{path}', convert_data=false) }}}}"
