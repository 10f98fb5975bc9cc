PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard ext/boundedbayes/_kernels/*/*)

.PHONY: analysis bench demo docs test verify faults sanitize lint clean

demo: $(VENV)/.built
	$(BIN)/boundedbayes run development

test: $(VENV)/.extra-test
	$(BIN)/pytest -n auto

# docs/verification.md describes the next three.
SIZE ?= 20
SEED ?= $(shell date +%s)
verify: $(VENV)/.extra-test
	VERIFY_SIZE=$(SIZE) VERIFY_SEED=$(SEED) $(BIN)/pytest -n auto -rP tests/verification

faults: $(VENV)/.extra-test $(VENV)/.extra-build
	$(BIN)/python tests/verification/faults.py

sanitize: $(VENV)/.extra-test $(VENV)/.extra-build
	tests/verification/sanitize.sh $(BIN)/python

analysis: $(VENV)/.built
	for script in analysis/[!_]*.py; do $(BIN)/python $$script || exit 1; done

# ONLY names some sections, as in `make bench ONLY="bookbag social"`.
bench: $(VENV)/.built .venv-peers/.built
	$(BIN)/python -m benchmarks --write $(if $(ONLY),--only $(ONLY))

docs: $(VENV)/.built
	$(BIN)/python docs/generate.py

lint: $(VENV)/.scipy-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint ext  # it runs pycodestyle from the PATH
	$(BIN)/mypy --num-workers auto
	MYPYPATH=src $(BIN)/python -m mypy.stubtest --concise --ignore-disjoint-bases \
		--mypy-config-file .ci/stubtest.toml --allowlist .ci/stub-allowlist.txt boundedbayes._kernels
	$(BIN)/lint-imports --no-cache

clean:
	rm -rf $(VENV) .venv-peers build src/*.egg-info src/boundedbayes/_kernels/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.built $(if $(filter lint,$*),$(VENV)/.extra-test)

# scipy-stubs requires optype < 0.20, which excludes NumPy 2.6, so pip's resolver would backtrack to
# stubs for an older SciPy. They work with optype 0.20, which the `lint` extra installs.
$(VENV)/.scipy-stubs: $(VENV)/.extra-lint
	$(BIN)/pip install --quiet --no-deps "scipy-stubs>=1.18.1"
	touch $@

# Numba needs NumPy < 2.6, so the benchmarks' peers cannot share the project's environment.
.venv-peers/.built: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
