"""Tests that call the kernels directly, with no Dask graph."""
