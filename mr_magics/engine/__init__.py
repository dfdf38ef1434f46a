"""Plans a pipeline, and drives its tasks on a Dask cluster."""
