"""`%hdfs`, and what it shares with `%hadoop fs`."""
