"""Parse a line, call the API."""
