PYTHON ?= python3
TOOLS := .cache/tools
DEMO := .cache/demo
TOX := PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" tox

.PHONY: test lint drills differential deployments oldest releases bench samples demo console

test: $(TOOLS)/bin/tox
	$(TOX) run

lint drills differential deployments oldest bench samples: $(TOOLS)/bin/tox
	$(TOX) run -e $@

releases: $(TOOLS)/bin/tox
	$(TOX) run -e 2024.1,2024.2,2025.1,2025.2,2026.1

$(TOOLS)/bin/tox:
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet 'tox>=4.22' tox-uv

demo: $(DEMO)/bin/schedsvc
	@$(DEMO)/bin/schedsvc demo $(if $(URL),--transport-url '$(URL)')

console: $(DEMO)/bin/schedsvc
	@$(DEMO)/bin/schedsvc console --demo $(if $(PORT),--port '$(PORT)')

$(DEMO)/bin/schedsvc: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable '.[console]'
	touch $@
