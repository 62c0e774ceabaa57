# `make lab` and `make test` set up .venv when they need to.
# In an environment that already has the packages, such as conda's, add PYTHON=python.

ifeq ($(origin PYTHON), command line)
READY :=
else
PYTHON := .venv/bin/python
READY := .venv/ready
endif

# The checkout's own code, whether or not it is installed.
export PYTHONPATH := $(CURDIR)/lib

# Tests run side by side, a file to a process. Idle torch threads must not spin on a shared core.
PYTEST := OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -n auto --maxprocesses 4
NATIVE = $(shell find lib -name '*.h' -o -name '*.cpp' -o -name '*.cu')

.PHONY: lab test test-full test-gpu lint check-cuda bench notebooks setup

lab: $(READY)
	$(PYTHON) -m opbook course my-course
	$(PYTHON) -m jupyterlab my-course $(if $(filter 0,$(shell id -u)),--allow-root)

test: $(READY)
	$(PYTEST) --dist loadfile --nbval tests notebooks

test-full: $(READY)
	$(PYTEST) --full tests

test-gpu: $(READY)
	$(PYTEST) --gpu tests/ops tests/nn tests/compat tests/verification
	$(PYTHON) scripts/sanitize_cuda.py

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'import clang_format; clang_format.clang_format()' --dry-run --Werror $(NATIVE)

check-cuda: $(READY)
	$(PYTHON) scripts/compile_cuda.py

bench: $(READY)
	$(PYTHON) -m opbook bench

notebooks: $(READY)
	$(PYTHON) scripts/refresh_notebooks.py

setup: $(READY)

.venv/ready: pyproject.toml constraints.txt
	python3 scripts/setup_venv.py
	touch $@
