"""The words that every other folder shares: batches, counters, errors, settings and the like."""
