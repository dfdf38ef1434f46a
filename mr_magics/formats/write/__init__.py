"""Output: pairs as the part files of a folder."""
