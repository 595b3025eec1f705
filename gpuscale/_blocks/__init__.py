"""Running the algorithms on data wherever it lies: in memory, in a store on disk, or in Dask chunks."""
