"""The console: its pages in a real browser, its API, its metrics and its safety."""
