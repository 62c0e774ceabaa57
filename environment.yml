# The other way in: `conda env create -f environment.yml`, activate it, then `make lab PYTHON=python`.
name: opbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - cxx-compiler
  - make
  - ninja
  - jupyterlab>=4.2,<5
  - nbval>=0.11,<1
  - matplotlib-base>=3.9,<4
  - ipywidgets>=8.1,<9
  - cloudpickle>=3,<4
  - hypothesis>=6.100,<7
  - pytest>=8,<10
  - pytest-xdist>=3.8,<4
  - pip
  - pip:
      - --editable .
