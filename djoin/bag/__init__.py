"""The ``dask.bag`` graphs. Records stream through them in chunks, beside their keys."""
