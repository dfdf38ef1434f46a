"""The steps of an `MRJob` class, as programs."""
