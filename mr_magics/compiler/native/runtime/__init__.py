"""What compiled code calls, written in the Python that the compiler reads. Its integers are machine words."""
