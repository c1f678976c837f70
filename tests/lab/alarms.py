"""A memory alarm on the lab's own RabbitMQ node: every publisher is blocked, and nothing is lost."""

import contextlib

from tests.lab.basics import program, unavailable, wait_for


@contextlib.contextmanager
def memory_alarm(lab, rabbitmq):
    if not rabbitmq.process:
        unavailable("this test raises an alarm on the broker, so it cannot use one given by URL")
    rabbitmqctl = program("rabbitmqctl", "rabbitmq-server", "/usr/lib/rabbitmq/bin")

    def evaluate(expression):
        env = {**rabbitmq.process.env, "LC_ALL": "C.UTF-8"}
        return lab.run("rabbitmqctl", [rabbitmqctl, "-q", "eval", expression], env).split()[-1]

    usual = evaluate("vm_memory_monitor:get_vm_memory_high_watermark().")
    try:
        evaluate("vm_memory_monitor:set_vm_memory_high_watermark(0.00001).")
        wait_for("the alarm", lambda: evaluate("rabbit_alarm:get_alarms().") != "[]")
        yield
    finally:
        evaluate(f"vm_memory_monitor:set_vm_memory_high_watermark({usual}).")
