# `make lab` and `make test` set up .venv when they need to.
# In an environment that already has the packages, such as conda's, add PYTHON=python.

ifeq ($(origin PYTHON), command line)
READY :=
else ifeq ($(MAKECMDGOALS)$(wildcard .venv/ready), test-gpu)
# A GPU machine has its own torch, and may have no network.
PYTHON := python3
READY :=
else
PYTHON := .venv/bin/python
READY := .venv/ready
endif

# The checkout's own code, whether or not it is installed.
export PYTHONPATH := $(CURDIR)/lib

# Tests run side by side, a file to a process. Idle torch threads must not spin on a shared core.
PYTEST = OMP_WAIT_POLICY=passive $(PYTHON) -m pytest --durations 20 $(SIDE_BY_SIDE)
SIDE_BY_SIDE = $(shell $(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses $(WORKERS))
WORKERS := 4
# Adds an extra that a learner does not need to .venv.
ADD = $(if $(READY),$(PYTHON) -m pip install --quiet --constraint constraints.txt --editable '.[$(1)]')
COURSE := my-course
# JupyterLab's terminal is to find `opbook`. Left to choose, it may open a login shell, which resets PATH.
SCRIPTS = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
TERMINAL = --ServerApp.terminado_settings shell_command="$${SHELL:-sh}"
ON_A_DEVICE := tests/device tests/ops tests/nn tests/compat tests/verification tests/sim
NATIVE = $(shell find lib -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: lab test test-slow test-full test-browser test-install test-clang test-device test-gpu fuzz
.PHONY: lint check-cuda check-link bench notebooks site setup

lab: $(READY)
	$(PYTHON) -m opbook course "$(COURSE)"
	PATH="$(SCRIPTS):$$PATH" $(PYTHON) -m jupyterlab "$(COURSE)" $(TERMINAL) $(if $(filter 0,$(shell id -u)),--allow-root)

# The lessons come first: they take longest, and each builds an operator that later tests need.
test: $(READY)
	$(PYTEST) --dist loadfile --no-loadscope-reorder -m "not slow" --nbval notebooks tests

test-slow: $(READY)
	$(PYTEST) --dist loadfile -m slow tests

test-full: $(READY)
	$(call ADD,grading)
	$(PYTEST) --dist worksteal --full tests

test-browser: $(READY)
	$(call ADD,browser)
	$(PYTHON) -m pytest --durations 5 --browser tests/browser

test-install: $(READY)
	$(PYTEST) --install tests/test_ways_in.py

test-clang: $(READY)
	CXX=clang++ $(PYTEST) --dist loadfile tests/sim tests/programs tests/loading tests/ops/test_in_the_simulator.py

# As on another machine. scripts/test_on.py has the names.
test-on-%: $(READY)
	$(PYTHON) scripts/test_on.py $*

fuzz: $(READY)
	$(PYTEST) --hypothesis-profile long tests/test_parsers.py

# What test-gpu runs on a real GPU, on two simulated ones.
test-device: $(READY)
	OMP_WAIT_POLICY=passive $(PYTHON) -m opbook run --gpus 2 \
	  $(PYTHON) -m pytest --durations 10 $(SIDE_BY_SIDE) --dist loadfile --gpu $(ON_A_DEVICE)

test-gpu: WORKERS := 12
test-gpu: $(READY)
	$(PYTEST) --gpu $(ON_A_DEVICE)
	$(PYTHON) scripts/sanitize_cuda.py

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'import clang_format; clang_format.clang_format()' --dry-run --Werror $(NATIVE)

check-cuda: $(READY)
	$(PYTHON) scripts/compile_cuda.py

# PyPI's torch is a CUDA build on Linux. It takes several GB, and is thrown away afterwards.
check-link:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	python3 -m venv "$$scratch"; \
	"$$scratch/bin/python" -m pip install --quiet torch ninja; \
	TORCH_EXTENSIONS_DIR="$$scratch" "$$scratch/bin/python" scripts/compile_cuda.py --link

bench: $(READY)
	$(call ADD,bench)
	$(PYTHON) -m opbook bench --out build/bench

notebooks: $(READY)
	$(PYTHON) scripts/refresh_notebooks.py

site: $(READY)
	$(call ADD,site)
	rm -rf build/site build/doctrees
	$(PYTHON) -m sphinx --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	$(PYTHON) scripts/check_site.py build/site

setup: $(READY)

# Even an editable install copies the JupyterLab extension.
.venv/ready: pyproject.toml constraints.txt lib/opbook/course/labextension/static/remoteEntry.js
	python3 scripts/setup_venv.py
	touch $@
