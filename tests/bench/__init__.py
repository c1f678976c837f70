"""Benchmarks beside stock and beside a floor. Run them with `tox -e bench` on a quiet machine."""
