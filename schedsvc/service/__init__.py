"""What the three daemons share: the runner, the scheduling loop, threads and metrics. Start with `loop`."""
