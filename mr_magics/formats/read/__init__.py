"""Input: files and values in memory, cut into splits and read as batches."""
