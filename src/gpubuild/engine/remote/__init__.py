"""Other machines: the shared cache and the Dask cluster."""
