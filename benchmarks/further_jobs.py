"""Ten jobs that a model wrote after the compiler was tuned, to show what holds for code that it has not met.

JOBS = {name: (make_lines(rng, count), count, mapper, reducer, pairwise fold or None)}.
"""

import csv
import heapq
import json
import math
import operator
import re
import string
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby


def _skewed(rng, count):
    return int(count * rng.random() ** 3)


def _word(number):
    return "".join("etaoinshrdlucmfw"[int(digit, 16)] for digit in f"{number * 7919 % 1_000_003 + 16:x}")


def _sentence(rng, shortest, longest, vocabulary=30_000):
    words = [_word(_skewed(rng, vocabulary)) for _ in range(rng.randint(shortest, longest))]
    return " ".join(words).capitalize() + rng.choice(".!?")


def system_log(rng, count):
    for number in range(count):
        start = f"Mar {1 + number * 28 // count:2} {rng.randrange(24):02}:{rng.randrange(60):02}:07 gate"
        host, user = f"203.0.{_skewed(rng, 99)}.{rng.randrange(255)}", _word(_skewed(rng, 500))
        events = [f"Failed password for {user}", f"Failed password for invalid user {user}", "Disconnected"]
        yield f"{start} sshd[{rng.randrange(30_000)}]: {rng.choice(events)} from {host} port 4022 ssh2"


FAILED = re.compile(r"Failed password for (?:invalid user )?(?P<user>\w+) from (?P<ip>\d+\.\d+\.\d+\.\d+)")


def login_mapper(key, line):
    match = FAILED.search(line)
    if match is not None:
        fields = match.groupdict()
        yield fields["ip"], fields["user"]


def attacker_reducer(ip, users):
    tried = Counter(users)
    if len(tried) >= 5:
        yield ip, (sum(tried.values()), [user for user, _ in tried.most_common(3)])


def comments(rng, count):
    for _ in range(count):
        yield f"{_word(_skewed(rng, 2000))}\t{_sentence(rng, 4, 25)}"


SENTIMENT = {_word(number): number % 11 - 5 for number in range(0, 6000, 3)}
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def sentiment_mapper(key, line):
    product, text = line.split("\t")
    words = text.translate(NO_PUNCTUATION).lower().split()
    yield product, sum(SENTIMENT.get(word, 0) for word in words) / len(words)


def mood_reducer(product, scores):
    average = sum(scores) / len(scores)
    yield product, "positive" if average > 0.05 else "negative" if average < -0.05 else "neutral"


def trigram_mapper(key, line):
    text = line.partition("\t")[2].lower()
    for i in range(len(text) - 2):
        gram = text[i : i + 3]
        if gram.isalpha():
            yield gram, 1


def count_reducer(gram, counts):
    yield gram, sum(counts)


def matrices(rng, count):
    for _ in range(count):
        yield f"{rng.choice('AB')},{rng.randrange(400)},{rng.randrange(400)},{rng.randint(-9, 9)}"


def matrix_mapper(key, line):
    matrix, row, col, value = line.split(",")
    row, col, value = int(row), int(col), int(value)
    for k in range(40):
        if matrix == "A":
            yield (row, k), ("A", col, value)
        else:
            yield (k, col), ("B", row, value)


def product_reducer(cell, entries):
    a, b = {}, {}
    for matrix, index, value in entries:
        if matrix == "A":
            a[index] = value
        else:
            b[index] = value
    total = sum(a[j] * b[j] for j in a if j in b)
    if total != 0:
        yield cell, total


def orders(rng, count):
    for number in range(count):
        items = [
            {"sku": f"P{_skewed(rng, 20_000)}", "qty": rng.randint(1, 4), "price": rng.randrange(9900) / 100}
            for _ in range(rng.randint(1, 4))
        ]
        status, time = rng.choice(["paid", "paid", "refunded"]), 1_690_000_000 + number * 40
        yield json.dumps({"order": number, "time": time, "status": status, "items": items})


def order_mapper(key, line):
    order = json.loads(line)
    if order["status"] == "paid":
        month = datetime.fromtimestamp(order["time"], tz=UTC).strftime("%Y-%m")
        for item in order["items"]:
            yield month, (item["sku"], item["qty"] * item["price"])


def bestseller_reducer(month, sales):
    revenue = {}
    for sku, amount in sales:
        revenue[sku] = revenue.get(sku, 0) + amount
    for sku in heapq.nlargest(3, revenue, key=revenue.get):
        yield month, f"{sku}: {revenue[sku]:,.2f}"


def employees(rng, count):
    for number in range(count):
        name = f'"{_word(rng.randrange(9000)).title()}, {_word(rng.randrange(900)).title()}"'
        pay = rng.choice([f"{rng.randrange(25_000, 190_000)}.00"] * 30 + ["Not provided"])
        yield f"{number},{name},{_word(_skewed(rng, 300)).upper()},{pay},{rng.randint(2011, 2020)}"


def salary_mapper(key, line):
    for row in csv.reader([line]):
        try:
            pay = float(row[3])
        except ValueError:
            continue
        yield (row[2], int(row[4])), (row[1], pay)


def range_reducer(key, people):
    lowest = min(people, key=lambda person: person[1])
    highest = max(people, key=lambda person: person[1])
    yield key, (lowest[0], highest[0], highest[1] - lowest[1])


def positions(rng, count):
    for number in range(count):
        latitude, longitude = 48 + rng.random(), 2 + rng.random()
        yield f"van{rng.randrange(4000)} {number} {latitude:.5f} {longitude:.5f}"


def position_mapper(key, line):
    vehicle, time, lat, lon = line.split(" ")
    yield vehicle, (int(time), float(lat), float(lon))


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(math.radians, [lat1, lon1, lat2, lon2])
    a = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(a))


def mileage_reducer(vehicle, fixes):
    fixes = sorted(fixes)
    km = 0
    for previous, current in zip(fixes, fixes[1:], strict=False):  # noqa: RUF007
        km += haversine(previous[1], previous[2], current[1], current[2])
    yield vehicle, round(km, 1)


def follows(rng, count):
    for _ in range(count):
        person = rng.randrange(60_000)
        yield f"{person} -> {person + rng.randint(-40, 40)}"


def follow_mapper(key, line):
    source, target = (int(part) for part in line.split("->"))
    if source != target:
        yield source, ("out", target)
        yield target, ("in", source)


def mutual_reducer(person, edges):
    outgoing = {other for direction, other in edges if direction == "out"}
    incoming = {other for direction, other in edges if direction == "in"}
    yield person, len(outgoing & incoming)


def matches(rng, count):
    for number in range(count):
        home, away = _word(rng.randrange(900)), _word(rng.randrange(900))
        yield f"{number}|{home.title()} v {away.title()}|{_skewed(rng, 7)}-{_skewed(rng, 6)}"


def result_mapper(key, line):
    number, teams, score = line.split("|")
    home, away = teams.split(" v ")
    scored, conceded = [int(goals) for goals in score.split("-")]
    yield home, (int(number), "W" if scored > conceded else "L" if scored < conceded else "D")
    yield away, (int(number), "L" if scored > conceded else "W" if scored < conceded else "D")


def streak_reducer(team, results):
    form = [result for _, result in sorted(results)]
    longest = max((len(list(run)) for result, run in groupby(form) if result == "W"), default=0)
    yield (
        team,
        {"points": 3 * form.count("W") + form.count("D"), "streak": longest, "last": "".join(form[-5:])},
    )


def reads(rng, count):
    for number in range(count):
        yield f">read{number}" if number % 2 == 0 else "".join(rng.choices("ACGT", k=60))


COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}


def kmer_mapper(key, line):
    if line.startswith(">"):
        return
    for start in range(0, len(line) - 7, 4):
        kmer = line[start : start + 8]
        reverse = "".join(COMPLEMENT[base] for base in reversed(kmer))
        yield min(kmer, reverse), 1


JOBS = {
    "failed_logins": (system_log, 2_400_000, login_mapper, attacker_reducer, None),
    "sentiment": (comments, 800_000, sentiment_mapper, mood_reducer, None),
    "trigrams": (comments, 800_000, trigram_mapper, count_reducer, operator.add),
    "matrix_product": (matrices, 160_000, matrix_mapper, product_reducer, None),
    "bestsellers": (orders, 640_000, order_mapper, bestseller_reducer, None),
    "pay_range": (employees, 1_600_000, salary_mapper, range_reducer, None),
    "mileage": (positions, 1_600_000, position_mapper, mileage_reducer, None),
    "mutual_follows": (follows, 1_600_000, follow_mapper, mutual_reducer, None),
    "winning_streaks": (matches, 1_200_000, result_mapper, streak_reducer, None),
    "kmers": (reads, 560_000, kmer_mapper, count_reducer, operator.add),
}
