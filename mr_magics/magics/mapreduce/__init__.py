"""`%%mapreduce` and `%mapreduce`."""
