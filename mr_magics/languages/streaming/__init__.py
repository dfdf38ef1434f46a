"""Hadoop Streaming: any executable as a mapper, combiner or reducer."""
