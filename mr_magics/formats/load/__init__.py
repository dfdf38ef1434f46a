"""`mr.read`: an output folder, ours or another tool's, as a DataFrame."""
