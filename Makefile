PYTHON ?= python3
BIN := .venv/bin
PROJECTS := . $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
SOURCES := caffe_core $(wildcard plugins/*/caffe*) benchmarks scripts
FASHION := examples/fashion

.PHONY: demo test lint catalogue wheels

demo: .venv/installed
	$(BIN)/caffe run $(FASHION)/deploy.prototxt $(FASHION)/fashion.caffemodel $(FASHION)/images \
		--scale 1/256 --labels $(FASHION)/labels.txt --top 1

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy $(SOURCES)
	$(BIN)/lint-imports

catalogue: .venv/installed
	$(BIN)/python scripts/update_catalogue.py
	$(BIN)/python scripts/update_layer_reference.py

wheels: .venv/installed
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist $(addprefix ./,$(PROJECTS))

# Entry points are read at install time, so a changed pyproject.toml means installing again.
.venv/installed: $(addsuffix /pyproject.toml,$(PROJECTS)) constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt $(addprefix --editable ./,$(PROJECTS))
	touch $@

.venv/tools: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement requirements-dev.txt
	touch $@
