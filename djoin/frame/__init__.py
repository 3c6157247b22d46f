"""The ``dask.dataframe`` graphs."""
