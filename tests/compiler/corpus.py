"""Thirty mappers in the styles of tutorials and log analysis, each with the kind of input that it reads."""

# ruff: noqa: E501
# fmt: off

import textwrap

PROSE = [
    "It was the best of times, it was the worst of times,",
    "",
    "  Call me Ishmael.  Some years ago--never mind how long",
    "“Où est la bibliothèque?” demanda-t-il; STRASSE, Straße, ΟΔΟΣ, İstanbul",
    "#BigData and #python by @ada: don't panic, listen/silent 42 times",
    "the\tquick\u00a0brown fox",
]
ACCESS_LOG = [
    '192.0.2.1 - - [17/May/2015:10:05:03 +0000] "GET /a/index.html?q=1 HTTP/1.1" 200 2326 "-" "Firefox/38.0"',
    '192.0.2.7 - bob [17/May/2015:11:15:43 +0000] "POST /login HTTP/1.1" 404 - "http://example.com/x" "curl/7"',
    '198.51.100.4 - - [18/May/2015:23:59:59 +0000] "GET /café.png HTTP/1.0" 500 17 "-" "Googlebot/2.1"',
    "not a request",
]
APP_LOG = [
    "2015-10-18 18:01:47,978 INFO [main] org.example.Master: Created job user=ann took 120ms",
    "2015-10-18 18:02:03,001 ERROR [worker-2] org.example.Task: java.io.IOException: disk 3 is full",
    "2015-10-18 19:12:10,450 WARN [worker-1] org.example.Task: slow user=bo took 4500ms",
    "Oct 18 06:55:46 host sshd[24200]: Failed password for invalid user root from 203.0.113.9 port 38926",
    "\tat org.example.Task.run(Task.java:42)",
]
PURCHASES = [
    "2012-01-01\t09:00\tSan Jose\tMen's Clothing\t214.05\tAmex",
    "2012-01-02\t17:30\tReno\tToys\t15\tCash",
    "2012-01-02\tbroken",
]
RATINGS = ["userId,movieId,rating,timestamp", "1,31,2.5,1260759144", "7,1029,4.0,851868750", "7,,,"]
GRAPH = ["A\t0.25\tB,C,D", "B\t0.5\tA", "C\t1\tA,B"]
JSON = ['{"user": "ann", "n": 3}', '{"user": "bo", "n": 4}']
ORDERS = [
    {"country": "de", "product": "Tea ", "quantity": "3", "price": "2.50", "date": "2024-03-01"},
    {"country": "BR", "product": "coffee", "quantity": "12", "price": "7.99", "date": "2024-04-11"},
    {"country": "xx", "product": "", "quantity": "", "price": "n/a", "date": ""},
]

MAPPERS = {}


def add(name, records, text):
    MAPPERS[name] = textwrap.dedent(text), records


add("word count", PROSE, """
    def mapper(_, line):
        for word in line.strip().split():
            yield word, 1
""")
add("words without stop words", PROSE, r"""
    WORD_RE = re.compile(r"[\w']+")
    STOP = {"the", "of", "it", "was"}
    def mapper(_, line):
        for word in WORD_RE.findall(line):
            word = word.lower()
            if word not in STOP and len(word) > 2:
                yield (word, 1)
""")
add("characters, words and lines", PROSE, """
    def mapper(_, line):
        yield "chars", len(line)
        yield "words", len(line.split())
        yield "lines", 1
""")
add("bigrams", PROSE, r"""
    def mapper(key, line):
        words = re.findall(r"\b\w+\b", line.lower())
        for i in range(len(words) - 1):
            yield (words[i], words[i + 1]), 1
""")
add("bigrams by zip", PROSE, """
    def mapper(key, line):
        words = [w.strip(string.punctuation) for w in line.split()]
        for first, second in zip(words, words[1:]):
            yield f"{first} {second}", 1
""")
add("inverted index", PROSE, r"""
    import os
    def mapper(offset, line, context):
        name = os.path.basename(context.input_file)
        for word in re.split(r"\W+", line):
            if word:
                context.write(word.lower(), (name, offset))
""")
add("anagrams", PROSE, """
    def mapper(key, line):
        for word in line.lower().split():
            if word.isalpha():
                yield "".join(sorted(word)), word
""")
add("letter frequency", PROSE, """
    def mapper(key, line):
        for letter in line.upper():
            if "A" <= letter <= "Z":
                yield letter, 1
""")
add("word length by initial", PROSE, """
    TABLE = str.maketrans("", "", string.punctuation)
    def mapper(key, line):
        return [(word[0].upper(), len(word)) for word in line.translate(TABLE).split()]
""")
add("hashtags", PROSE, """
    def mapper(key, tweet):
        for token in tweet.split(" "):
            if not token.startswith(("#", "@")):
                continue
            yield ("tag" if token[0] == "#" else "mention", token[1:].rstrip(":,.")), 1
""")
add("sentiment", PROSE, """
    SCORES = {"best": 3, "worst": -3, "panic": -2}
    def mapper(key, line):
        score = sum(SCORES.get(word, 0) for word in re.findall("[a-z]+", line.lower()))
        if score > 0:
            mood = "positive"
        elif score < 0:
            mood = "negative"
        else:
            mood = "neutral"
        yield mood, 1
""")
add("in-mapper counting", PROSE, """
    from collections import Counter
    def mapper(key, line):
        yield from Counter(line.split()).items()
""")
add("grep", APP_LOG, """
    def mapper(key, line):
        if re.search("error|exception", line, re.IGNORECASE):
            yield key, line
""")
add("status codes", ACCESS_LOG, """
    def mapper(key, line):
        fields = line.split()
        if len(fields) < 10:
            return
        yield fields[8], 1
""")
add("hits by hour", ACCESS_LOG, """
    def mapper(key, line):
        try:
            stamp = line.split("[")[1].split("]")[0]
            hour = int(stamp.split(":")[1])
        except (IndexError, ValueError):
            return
        yield hour, 1
""")
add("bytes by host", ACCESS_LOG, r"""
    LOG = re.compile(r'(?P<host>\S+) \S+ \S+ \[(?P<time>.*?)\] "(?P<request>.*?)" (?P<status>\d+) (?P<size>\S+)')
    def mapper(key, line, context):
        m = LOG.match(line)
        if m is None:
            context.count("log", "malformed")
            return
        size = 0 if m["size"] == "-" else int(m["size"])
        context.count("status", m.group("status")[0] + "xx")
        yield m.group("host"), size
""")
add("parser in a helper", ACCESS_LOG, r"""
    PATTERN = r'^(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+)[^"]*" (\d{3})'
    def parse(line):
        match = re.match(PATTERN, line)
        if not match:
            return None
        ip, time, method, url, status = match.groups()
        return {"ip": ip, "path": url.partition("?")[0], "status": int(status)}
    def mapper(key, line):
        request = parse(line)
        if request and 400 <= request["status"] < 600:
            yield request["path"], request["ip"]
""")
add("browsers", ACCESS_LOG, """
    def browser(agent):
        for name in ("Firefox", "Chrome", "bot"):
            if name in agent:
                return name
        return "other"
    def mapper(key, line):
        parts = line.split('"')
        if len(parts) >= 6:
            yield browser(parts[-2]), 1
""")
add("subnets", ACCESS_LOG, """
    mapper = lambda key, line: [(".".join(line.split(" ", 1)[0].split(".")[:3]) + ".0/24", 1)]
""")
add("referrers", ACCESS_LOG, """
    from urllib.parse import urlparse
    def mapper(key, line):
        parts = line.split('"')
        if len(parts) > 3 and parts[3] != "-":
            yield urlparse(parts[3]).netloc, 1
""")
add("levels by minute", APP_LOG, """
    LEVELS = ["INFO", "WARN", "ERROR"]
    def mapper(key, line):
        if not line[:4].isdigit():
            return
        date, time, level, rest = line.split(None, 3)
        if level in LEVELS:
            yield (date + " " + time[:5], level), 1
""")
add("failed logins", APP_LOG, r"""
    def mapper(key, line):
        if "Failed password" in line and (m := re.search(r"from (\d+\.\d+\.\d+\.\d+)", line)):
            yield m.group(1), 1
""")
add("message templates", APP_LOG, r"""
    def mapper(key, line):
        message = line.split(": ", 1)[-1]
        yield re.sub(r"\d+", "<N>", message).replace("\t", " ")[:80], 1
""")
add("latency buckets", APP_LOG, r"""
    def mapper(key, line):
        for user, ms in re.findall(r"user=(\w+) took (\d+)ms", line):
            yield (user, min(int(ms) // 100 * 100, 1000)), 1
""")
add("sales by store", PURCHASES, r"""
    def mapper(key, line):
        data = line.strip().split("\t")
        if len(data) == 6:
            date, time, store, item, cost, payment = data
            yield store, float(cost)
""")
add("sales by weekday", PURCHASES, r"""
    from datetime import datetime
    def mapper(key, line):
        fields = line.split("\t")
        if len(fields) == 6:
            yield datetime.strptime(fields[0], "%Y-%m-%d").weekday(), float(fields[4])
""")
add("movie ratings", RATINGS, """
    def mapper(key, line):
        if line.startswith("userId"):
            return
        user, movie, rating, _ = line.split(",")
        try:
            yield int(movie), (float(rating), 1)
        except ValueError:
            pass
""")
add("page rank", GRAPH, r"""
    def mapper(key, line):
        node, rank, links = line.split("\t")
        targets = links.split(",")
        for target in targets:
            yield target, float(rank) / len(targets)
        yield node, targets
""")
add("events in JSON", JSON, """
    import json
    def mapper(key, line):
        event = json.loads(line)
        yield event["user"], event["n"]
""")
add("revenue by region", ORDERS, """
    REGION = {"DE": "Europe", "BR": "Americas"}
    def mapper(key, row):
        if row["quantity"] and row.get("price") != "n/a":
            region = REGION.get(row["country"].upper(), "unknown")
            yield (region, row["date"][:7]), round(int(row["quantity"]) * float(row["price"]), 2)
""")
