"""The native half of the grouped shuffle: sort bytes, the group table, and the merge of its runs."""
