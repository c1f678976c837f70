PYTHON ?= python3
TOOLS := .cache/tools
TOX := PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" tox

.PHONY: test lint drills differential

test: $(TOOLS)/bin/tox
	$(TOX) run

lint drills differential: $(TOOLS)/bin/tox
	$(TOX) run -e $@

$(TOOLS)/bin/tox:
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet 'tox>=4.22' tox-uv
