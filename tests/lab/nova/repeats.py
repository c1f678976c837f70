"""Send a call to the schedulers a second time, in the two ways in which real clouds do."""

from contextlib import suppress

import amqp

from tests.lab.basics import wait_for
from tests.lab.broker import connect


class CallCopies:
    """A copy of each call that is made while it is open."""

    def __init__(self, transport_url):
        self._connection, self._arrived = connect(transport_url), []
        self._channel = self._connection.channel()
        queue = self._channel.queue_declare(exclusive=True).queue
        self._channel.queue_bind(queue, "nova", "scheduler")
        self._channel.basic_consume(queue, callback=self._arrived.append, no_ack=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def _first_of(self, arrivals):
        with suppress(TimeoutError):
            self._connection.drain_events(0.3)
        return arrivals.pop(0) if arrivals else None

    def poll(self):
        return self._arrived.pop(0) if self._arrived else self._first_of(self._arrived)

    def next(self):
        return wait_for("a call", self.poll)

    def republish(self, call):
        """As a conductor does that never heard the broker confirm it."""
        self._channel.basic_publish(amqp.Message(call.body, **call.properties), routing_key="scheduler")

    def redeliver(self, call):
        """As the broker does when a reply got out but its acknowledgement did not."""
        taken = []
        tag = self._channel.basic_consume("scheduler", callback=taken.append, arguments={"x-priority": 10})
        self.republish(call)
        delivery = wait_for("the copy", lambda: self._first_of(taken))
        self._channel.basic_cancel(tag)
        self._channel.basic_reject(delivery.delivery_tag, requeue=True)
