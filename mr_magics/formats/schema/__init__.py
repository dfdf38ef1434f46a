"""Names and types for a result's columns, and the DataFrame that has them."""
