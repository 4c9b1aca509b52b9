# Every target sets up what it needs. It takes Python 3.11 to 3.14, make and git.

PYTHON ?= python3
VENV ?= .venv
# Extra arguments for the target's command: make test ARGS='-k prune'
ARGS ?=

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Most installed modules are never imported, so each is compiled when it first is. The tests start
# hundreds of processes, which must not all do that anew.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help venv demo sandbox test prepare-tests verify generate lock bench soak image smoke

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "%-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

venv: $(INSTALLED) ## Install the project and its locked dependencies

demo: venv ## Install, upgrade, prune and uninstall the example, or your own MODULE=DIR
	@$(BIN)/python -m hack.demo $(if $(MODULE),--module "$$MODULE") $(ARGS)

sandbox: venv ## Install the example, or MODULE=DIR, and leave everything up until Ctrl-C
	@$(BIN)/python -m hack.demo --stay $(if $(MODULE),--module "$$MODULE") $(ARGS)

test: venv ## Run every check and test
	@$(MAKE) --no-print-directory -j2 verify prepare-tests
	$(BIN)/python -m pytest -n 4 --dist loadfile $(ARGS)

prepare-tests: venv
	$(BIN)/python -m hack.tools >/dev/null

verify: venv ## Check generated files, style, types and imports
	$(BIN)/python -m hack.generate --check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

generate: venv ## Rewrite the generated files
	$(BIN)/python -m hack.generate

lock: | $(BIN)/python ## Update requirements.lock from pyproject.toml; ARGS=--upgrade moves the pins
	$(BIN)/python -m pip install --quiet 'uv>=0.13,<0.14'
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--system-certs --quiet --no-annotate --custom-compile-command 'make lock' \
		--output-file requirements.lock $(ARGS)

bench: venv ## Run the benchmark
	$(BIN)/python -m hack.bench $(ARGS)

soak: venv ## Run a long storm and the soak test
	$(BIN)/python -m hack.soak $(ARGS)

image: venv ## Build the image with docker, podman or buildah; ARGS='--tag NAME' names it
	$(BIN)/python -m hack.image $(ARGS)

smoke: venv ## Install, use and remove the controller: ARGS='--kubeconfig F --context C --image I'
	$(BIN)/python -m hack.smoke $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || \
		{ echo 'Python 3.11 to 3.14 is needed; name one with PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint requirements.lock --editable '.[dev]'
	@touch $@
