"""Both jobs as Streaming commands: `streaming.py mean map`."""

import sys
from itertools import groupby

job, role = sys.argv[1:]
if role == "map":
    for line in sys.stdin:
        user, film, rating, time, device = line.strip().split("\t")
        if job == "mean":
            print(f"{film}\t{rating}")
        elif int(rating) > 2:
            print(f"{int(user) % 5000}\t{time}\t{device}")
else:
    for key, rows in groupby((line.strip().split("\t") for line in sys.stdin), lambda row: row[0]):
        if job == "mean":
            ratings = [int(row[1]) for row in rows]
            print(f"{key}\t{sum(ratings) / len(ratings)}")
        else:
            devices = [device for _, device in sorted((int(row[1]), row[2]) for row in rows)]
            print(f"{key}\t{len(list(groupby(devices)))}")
