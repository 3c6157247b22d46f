# From a clone: conda env create -f environment.yml
name: djoin
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - bokeh>=3.6
  - click>=8.2
  - dask>=2026.1.2,<2026.12
  - fsspec>=2025.1
  - jinja2>=3.1
  - jupyterlab
  - matplotlib-base
  - networkx
  - numba>=0.62
  - numpy>=2.0
  - pandas>=3.0
  - prometheus_client>=0.20
  - pyarrow>=21
  - rich>=13
  - pip
  - pip:
      - .[demo]
