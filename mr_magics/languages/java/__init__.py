"""Java jobs, on Hadoop's own LocalJobRunner in one JVM on this machine."""
