"""Resumable jobs on local processes or Dask."""
