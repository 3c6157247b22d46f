"""Keys, hashing, matching and gathering, on NumPy, Numba and Arrow. Knows nothing of Dask."""
