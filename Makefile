# Each target does its own set-up, in .venv and .build. None needs root.
PYTHON ?= python3
# Passed to pytest, as in `make test TESTS="tests/acceptance -k ssh"`.
TESTS ?=
# The test environments to build: names, `all`, or when empty those that `make test` uses.
ENVS ?=

BIN := .venv/bin
MPI := .build/mpich
EXAMPLE := examples/broken-job
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock

.PHONY: demo test test-all lint envs bench setup lock schema clean
.DELETE_ON_ERROR:

# rankdoctor exits with 1 when it finds an error, which is what the example is for.
demo: .venv/.runtime $(MPI)/.installed $(EXAMPLE)/lib/libkernels.so
	@echo '$$ cd $(EXAMPLE) && rankdoctor check -- mpirun -n 2 python train.py'
	@cd $(EXAMPLE) && export PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(MPI)/bin:$$PATH" && \
		{ rankdoctor check -- mpirun -n 2 python train.py; test $$? -eq 1; }

test: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(TESTS)

test-all:
	$(MAKE) envs ENVS=all
	$(MAKE) test TESTS="-m '' $(TESTS)"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

envs: .venv/.dev
	$(BIN)/python -m tests.support.envs $(ENVS)

bench: .venv/.dev
	$(BIN)/python -m tests.support.envs torch-cuda torch-cpu
	$(BIN)/python -m benchmarks.check_speed
	$(BIN)/python -m benchmarks.project_speed
	$(BIN)/python -m benchmarks.libs_speed
	$(BIN)/python -m benchmarks.judge_speed
	$(BIN)/python -m benchmarks.explain_speed
	$(BIN)/python -m benchmarks.run_speed
	$(BIN)/python -m benchmarks.lint_speed
	$(BIN)/python -m benchmarks.image_speed
	$(BIN)/python -m benchmarks.hang_speed
	$(BIN)/python -m benchmarks.dump_speed
	$(BIN)/python -m benchmarks.stack_speed
	$(BIN)/python -m benchmarks.inspect_speed

setup: .venv/.dev $(MPI)/.installed

# Keeps the pins that still fit pyproject.toml. Delete the file first to move them all.
lock: $(BIN)/pip
	$(BIN)/python -m pip install --quiet --upgrade --target .build/uv uv
	.build/uv/bin/uv pip compile --quiet --universal --python-version 3.10 --no-annotate \
		--custom-compile-command 'make lock' --extra dev --group demo --output-file requirements.lock pyproject.toml

schema: .venv/.runtime
	$(BIN)/python -m tests.support.reference >docs/rules.md
	$(BIN)/python -m tests.support.man_page >docs/rankdoctor.1
	$(BIN)/python -c 'from rankdoctor.render.json import schema; print(schema(), end="")' >src/rankdoctor/report.schema.json

clean:
	rm -rf .venv .build $(EXAMPLE)/lib

# Debian and Ubuntu ship Python without ensurepip, so their own pip seeds the environment where there is one.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo 'rankdoctor needs Python 3.10 or later: name one with `make PYTHON=...`' >&2; exit 1; }
	$(PYTHON) -m venv --without-pip .venv
	@$(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 || \
		$(PYTHON) -m pip --python $(BIN)/python install --quiet pip || \
		{ echo '$(PYTHON) has no pip to give to .venv: on Debian or Ubuntu, install python3-venv' >&2; exit 1; }

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

$(MPI)/.installed: requirements.lock | $(BIN)/pip
	@rm -rf $(MPI)
	$(INSTALL) --ignore-installed --no-warn-script-location --prefix $(MPI) mpich
	@touch $@

$(EXAMPLE)/lib/libkernels.so: $(EXAMPLE)/kernels.c
	@mkdir -p $(@D)
	$(CC) -shared -fPIC -Wl,-soname,$(@F) -o $@ $<
