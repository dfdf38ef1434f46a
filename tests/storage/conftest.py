from tests.storage.places import place, remote

__all__ = ["place", "remote"]
