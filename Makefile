# `make run` and `make test` first install whatever is missing. They need only Python 3.11 to 3.14.
PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,$(shell \
	$(name) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) and print("$(name)")' 2>/dev/null)))
VENV ?= .venv
BIN := $(VENV)/bin
SEAWEEDFS := $(VENV)/seaweedfs
NEWEST := 3.14
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update && $(SUDO) apt-get install -y --no-install-recommends

.PHONY: run test test-newest test-full test-clients test-image lint format lock programs

run: $(VENV)/.requirements.installed programs
	$(BIN)/bayesd serve $(ARGS)

test: $(VENV)/.requirements-dev.installed programs
	@# Compiled once here, or every test process and every server would do it at the same time.
	$(BIN)/python -m compileall -q bayesd benchmarks client/src jobs service tests worker
	$(BIN)/python -c 'from bayesd.entry_points.warm import warm_up; warm_up()'
	OPENBLAS_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# `make test` on the newest supported Python, in an environment of its own.
test-newest: export PATH := $(PATH):$(abspath $(VENV))/python$(NEWEST)/bin
test-newest:
	@python$(NEWEST) -c '' 2>/dev/null || command -v micromamba >/dev/null || \
		{ echo "This needs python$(NEWEST) on PATH, or micromamba to install it."; exit 1; }
	@python$(NEWEST) -c '' 2>/dev/null || \
		micromamba create --yes --quiet --prefix $(abspath $(VENV))/python$(NEWEST) -c conda-forge python=$(NEWEST)
	$(MAKE) test VENV=$(VENV)/newest PYTHON=python$(NEWEST)

# tests/full runs in namespaces of its own, so that it can add addresses and disks without root and can reach nothing outside.
test-full: export PATH := $(PATH):/usr/sbin:/sbin:$(abspath $(SEAWEEDFS))/bin
test-full: $(VENV)/.requirements-dev.installed programs
	@{ command -v ip && command -v openssl; } >/dev/null || { $(APT_INSTALL) iproute2 openssl; }
	@command -v chromium >/dev/null || { $(APT_INSTALL) chromium; }
	@command -v firefox-esr >/dev/null || { $(APT_INSTALL) firefox-esr; }
	@command -v weed >/dev/null || command -v micromamba >/dev/null || \
		{ echo "These tests need SeaweedFS's weed on PATH, or micromamba to install it."; exit 1; }
	@command -v weed >/dev/null || micromamba create --yes --quiet --prefix $(abspath $(SEAWEEDFS)) -c conda-forge seaweedfs
	$(BIN)/python -c 'from bayesd.entry_points.warm import warm_up; warm_up()'
	$(BIN)/pytest tests/browser
	unshare --map-root-user --net --mount $(BIN)/pytest tests/full $(ARGS)

test-clients: $(VENV)/.requirements-dev.installed programs
	@command -v npm >/dev/null || { $(APT_INSTALL) npm; }
	cd tests/generated && npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	@# The generators need older versions of some of our libraries.
	$(BIN)/python -m venv $(VENV)/generators
	$(VENV)/generators/bin/pip install --quiet --disable-pip-version-check --requirement tests/generated/requirements.txt
	$(BIN)/pytest tests/generated $(ARGS)

test-image: $(VENV)/.requirements-dev.installed
	tests/image/run $(BIN)/pytest $(ARGS)

lint: $(VENV)/.requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.requirements-dev.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/python -m bayesd.compiler.language.reference docs/language.md

# Pins the dependencies of pyproject.toml again. The only target that needs uv.
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --custom-compile-command 'make lock'
lock:
	$(LOCK) --extra s3 --extra dev --output-file requirements-dev.txt
	$(LOCK) --extra s3 --constraints requirements-dev.txt --output-file requirements-s3.txt
	$(LOCK) --constraints requirements-dev.txt --output-file requirements.txt

programs:
	@if ! { command -v redis-server || command -v valkey-server; } >/dev/null || ! command -v curl >/dev/null; then \
		if [ "$$(uname)" = Darwin ]; then brew install redis; else $(APT_INSTALL) redis-server curl; fi; \
	fi

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "bayesd needs Python 3.11 to 3.14: install it, or set PYTHON."; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT_INSTALL) python3-venv; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%.installed: %.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement $< --editable .
	@touch $@
