"""`%hadoop`: Hadoop's command lines."""
