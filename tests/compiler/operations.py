"""Every operation that compiles, as an expression or a few statements, and hostile values to give them.

s, t are text; n, m small integers; i, j any integers; x, y floats; words and numbers are lists.
A line that starts with "!" is statements, divided by " ; " and indented by ">", which end with a result.
"""

# ruff: noqa: E501

import math
import struct

from tests.compiler.random_programs import WORDS, hostile_text

PARAMETERS = "s, t, n, m, i, j, x, y, words, numbers"
_INTEGERS = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    7,
    -7,
    10,
    63,
    64,
    100,
    255,
    256,
    -256,
    1000,
    12345,
    2**31,
    -(2**31),
    2**53 + 1,
]
_FLOATS = [
    0.0,
    -0.0,
    0.1,
    0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    2.675,
    1e-5,
    1e15,
    1e16,
    1e22,
    123456.789,
    5e-324,
    1e308,
]


def _integer(rng):
    roll = rng.random()
    return (
        rng.choice([2**63 - 1, -(2**63)] if roll < 0.03 else _INTEGERS)
        if roll < 0.6
        else rng.randint(-999, 9999)
    )


def _float(rng):
    roll = rng.random()
    if roll < 0.08:
        return rng.choice([math.inf, -math.inf, math.nan, struct.unpack("d", rng.randbytes(8))[0]])
    return rng.choice(_FLOATS) if roll < 0.4 else round(rng.uniform(-50, 500), rng.choice([0, 1, 2, 3, 15]))


def hostile_arguments(rng):
    s = hostile_text(rng) * rng.choice([1, 1, 1, 9])
    start = rng.randrange(len(s) + 1)
    t = rng.choice(
        [s[start : start + rng.choice([1, 1, 2, 5])], rng.choice(WORDS), rng.choice([*" ,a", "", s])]
    )
    count = rng.choice([0, 1, 2, 3, 3, 5, 9, 40])
    words = rng.choices(WORDS[: rng.choice([4, 100])], k=count)
    numbers = [rng.randint(-3, rng.choice([5, 500])) for _ in range(rng.choice([count, 4]))]
    small = rng.randint(-4, 7), rng.randint(-4, 7)
    return s, t, *small, _integer(rng), _integer(rng), _float(rng), _float(rng), words, numbers


NOTEBOOK = """
Point = namedtuple("Point", "name size")
RATES = {"a": 1.5, "ab": 2, "the": None, 7: "seven", ("a", 1): 3}
NESTED = {"a": {"b": [1, 2]}, "b": {}}
STOP = {"a", "the", "é", "1"}
PATTERNS = {"digit": re.compile(r"\\d"), "capital": re.compile("[A-Z]")}
STEPS = [str.strip, str.lower, lambda text: text[:5]]
EPOCH = datetime(2020, 2, 27, 22, 30)
EAST = timezone(timedelta(hours=5, minutes=30))

class Scale:
    factor = 3
    def __init__(self):
        self.offset = 0.5
    def of(self, number):
        return number * self.factor + self.offset
    @property
    def double(self):
        return 2 * self.factor

class Odd(Exception):
    pass

SCALE, AT_LEAST_TWO = Scale(), functools.partial(max, 2)

def windows(items, size=2):
    for start in range(len(items) - size + 1):
        yield items[start : start + size]

def initial(word, *others, **options):
    return word[:1].upper() + options.get("end", "") + "".join(others)
"""

_TABLE = r"""
# text
len(s), bool(s), s + t, s * n, t in s, s == t, s < t, s >= t, s != "a"
s[n], s[-1]
s[n:], s[:m], s[n:m], s[::-1], s[n:m:2], s[m::-2], s[i:j]
[s[k] for k in range(len(s))], [s[k : k + 2] for k in range(len(s), -1, -3)]
list(s), [ord(c) for c in s], chr(abs(i) % 1000), min(s), sorted(s)
s.find(t), s.rfind(t), s.count(t), s.find(t, n), s.count("a")
s.find(t, n, m), s.rfind(t, 1, -1), s.count(t, n)
s.index(t), s.rindex(t)
s.startswith(t), s.endswith(t), s.startswith((t, "a")), s.endswith(tuple(words)), s.startswith(t, n)
s.strip(), s.lstrip(), s.rstrip(), s.strip(t), s.lstrip(t), s.rstrip(string.punctuation + " é")
s.removeprefix(t), s.removesuffix(t)
s.split(), s.split(None, n), s.split(","), s.split(maxsplit=1), s.split("é")
s.split(t), s.split(t, n), s.rsplit(t), s.rsplit(t, n)
s.rsplit(None, 1), s.splitlines(), s.splitlines(True)
s.partition(t), s.rpartition(t)
t.join(words), t.join(s), "".join(w[:1] for w in words), "-".join((s, t)), ",".join(map(str, numbers))
s.replace(t, "é"), s.replace("a", t), s.replace(t, "", n)
s.translate(str.maketrans("ab", "ba", ",.")), s.translate({233: "ee", 97: None, 98: 0x4E2D})
s.ljust(n), s.rjust(9, "*"), s.zfill(n + 3), s.center(9), s.expandtabs(4)
s.lower(), s.upper(), s.casefold(), s.title(), s.capitalize(), s.swapcase()
t.isalpha(), t.isalnum(), t.isdigit(), t.isdecimal(), t.isnumeric(), t.isspace(), t.isprintable()
t.islower(), t.isupper(), t.istitle(), t.isascii(), t.isidentifier()
s.encode(), s.encode().decode("latin-1"), s.encode("ascii", "ignore").decode(), bytes(s, "utf-8")
s.encode("ascii"), s.encode()[n:].decode("utf-8")
! a, b = s.encode(), t.encode() ; len(a), a[n:m], b in a, a.find(b), a + b, a < b, a.upper(), a.strip(), list(b), a == s
! a = s.encode() ; a.split(b","), b"-".join(a.split()), a.replace(b"a", b""), a.partition(b" "), a[n], a.startswith(b"a")
# formatting
str(i), str(x), repr(x), str(n > 0), str(None), repr(s), str(words), str((i, s))
f"{s}|{i}|{x}|{s!r}|{n > 0}|{None}|{numbers}"
f"{i:d} {i:5} {i:<5d} {i:05d} {i:,} {i:^7} {i:*>6} {i:.1f} {i:x} {i:+d}"
f"{x:f} {x:.0f} {x:.2f} {x:8.3f} {x:,.2f} {x:.1%} {x:08.2f} {x:10} {x:.17f} {x:e} {x:g} {x:.3}"
f"{s:>9} {s:9} {s:-^8} {s:.2} {t:{abs(n)}}"
"%s:%d" % (s, i), "%5d|%-5s|%05d|%%" % (n, t, i), "%s" % x, "%r %x" % (s, i), "%(a)s" % {"a": s}
"%.2f %7.1f %f" % (x, y, i), "%d" % x
"{} {}".format(s, i), "{1}{0}{{}}".format(x, t), "{:>5}{:.2f}".format(t, x), "{a}".format(a=s), format(x, ".3f")
# numbers
i + j, i - j, -i, +i, abs(i), ~i, i & j, i | j, i ^ j, i == j, i < j, True + n
i * j, n**2, n ** abs(m), i >> abs(n), n << abs(m)
i // j, i % j, divmod(i, j), i / j
n**m, pow(n, 3), pow(abs(i), 5, 7)
x + y, x - y, x * y, -x, abs(x), x == y, x < y, x >= i, x + i, n * x, x != x
x / y, x / n
x // y, x % y, divmod(x, n)
abs(x) ** 0.5, x**2, math.pow(abs(y), n)
int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x)
round(x, n), round(x, 2), round(i, n), round(i), float(i), int(n > 0), x.is_integer(), bool(x)
int(t)
float(t)
int(str(i)), float(str(x)), float(f" {x:.3e} "), int(f" {n}\n"), int("f", 16) + int(str(abs(n) % 2), 2)
math.sqrt(x)
math.log(x), math.log2(x), math.log10(x), math.log(x, 3), math.log(abs(n) + 1)
math.exp(n), math.sin(x), math.cos(x), math.atan2(x, y), math.tanh(x), math.radians(x), math.degrees(y)
math.isnan(x), math.isinf(x), math.isfinite(x), math.fabs(x), math.copysign(n, x), math.hypot(n, x), math.gcd(i, j)
min(i, j), max(i, j), min(x, y), max(x, y), max(n, x), min(n, m, 0), max(s, t), max(n, True)
sum(numbers), sum(k / 10 for k in numbers), sum([x, y, n, 0.1]), sum(numbers, 0.5), sum(k > 0 for k in numbers)
sum([0.1, x, 1e16, -x, -1e16]), sum([n, x, m, y]), math.fsum(k / 10 for k in numbers), math.prod(numbers[:4])
statistics.mean(numbers), statistics.median(numbers), statistics.stdev(numbers), statistics.fmean(numbers)
# unions
(n if n > 0 else x) + 1, (s or None), (n and s), None if m else (s, n), (n if m else None) is None
(n if m > 0 else None) + 1
(s if m > 0 else None).upper()
(s if m > 0 else n) < t
isinstance(n if m else s, int), isinstance(x, (int, float)), isinstance(words, list | tuple), type(s) is str, type(n) == int
! total = 0 ; for k in numbers: ; > total += k / 2 ; total
! best = None ; for w in words: ; > if best is None or len(w) > len(best): ; >> best = w ; best
! row = ("a", s) if n > 0 else ("b", n, x) ; row[0], row[1:], len(row), row[-1], row == ("a", s)
# lists and tuples
words[n], numbers[-1]
words[n:], words[:m], words[n:m], words[::-1], words[m::-2], tuple(words)[1:], (s, t, n)[n:]
words + [s], words * n, [0] * 3, (s,) + (n,), tuple(words) + (t,), [*words, *numbers], (*numbers, n)
t in words, n in numbers, n in (1, 2), t in ("a", "b"), words.count(t), x in [1.0, y], words == [s], len(words)
words.index(t), numbers.index(n)
words < [s, t], (n, s) < (m, t), (n, s) == (m, t), tuple(numbers) >= (n, m), [n] == (n,)
! a, b = words ; a, b
! a, *b, c = numbers ; a, b, c
! (a, b), c = t[:2], n ; a, b, c
! words.append(s) ; words.extend(t) ; words += ["z"] ; words.insert(n, t) ; words.reverse() ; words
! last = words.pop() ; first = words.pop(n) ; last, first, words
! numbers.remove(n) ; del numbers[m] ; numbers
! numbers[n] = x ; numbers[m] += 1 ; numbers
! numbers[n:m] = [7, 8] ; del numbers[:1] ; copy = numbers.copy() ; numbers.clear() ; copy, numbers
! alias = words ; alias.append(n) ; words
! for k in numbers: ; > if k > 100: ; >> numbers.remove(k) ; numbers
! grid = [[0] * 3 for _ in range(3)] ; for k in numbers: ; > grid[k % 3][n % 3] += k ; grid
! queue = deque(numbers, maxlen=3) ; queue.append(n) ; queue.appendleft(m) ; queue.popleft(), queue.pop(), list(queue), len(queue)
! p = Point(s, size=n) ; p, p.name, p[1], p.size + 1, tuple(p)
# ordering
sorted(words), sorted(numbers, reverse=True), sorted(k / 3 for k in numbers), sorted([x, y, n])
sorted(words, key=len), sorted(words, key=len, reverse=True), sorted(words, key=str.lower), sorted(numbers, key=abs)
sorted(zip(numbers, words)), sorted(zip(words, numbers), key=lambda p: (-p[1], p[0])), sorted(enumerate(words), key=operator.itemgetter(1))
sorted([s, t, None if n > 5 else "a"]), sorted([w.split("a") for w in words]), sorted(w.encode() for w in words)
! words.sort(key=len, reverse=n > 0) ; numbers.sort() ; words, numbers
min(words), max(numbers), max(words, key=len), min(zip(numbers, words)), max(numbers, key=lambda k: k % 3)
max(words, default=None), min((k / 2 for k in numbers), default=0), max([x, y, 1.0]), min([x, y])
heapq.nlargest(3, numbers), heapq.nsmallest(2, words, key=len), heapq.nlargest(2, zip(numbers, words))
! heap = [] ; for k in numbers: ; > heapq.heappush(heap, (k, s)) ; > if len(heap) > 4: ; >> heapq.heappop(heap) ; heap
! heapq.heapify(numbers) ; heapq.heappushpop(numbers, n), heapq.heapreplace(numbers, m), numbers
! numbers.sort() ; bisect.insort(numbers, n) ; bisect.bisect(numbers, m), bisect.bisect_left([0, 10, 100], x), numbers
# dicts
{w: len(w) for w in words}, dict(zip(words, numbers)), {s: n, t: x}, dict.fromkeys(words), {**dict(a=1), t: 2}
! d = dict(zip(words, numbers)) ; d.get(t), d.get(t, 0.5), t in d, len(d), list(d), list(d.values()), list(d.items()), d["a"]
! d = {} ; for w in words: ; > d[w] = d.get(w, 0) + 0.5 ; d, max(d, key=d.get), sorted(d.items(), key=lambda p: -p[1])
! d = {} ; for w, k in zip(words, numbers): ; > d.setdefault(k, []).append(w) ; d
! d = dict.fromkeys(numbers, 1) ; d.pop(n, None) ; d.update({m: 2}) ; d |= {1.0: 3} ; d[n] = 4 ; del d[1] ; d, d == {n: 4}
! d = defaultdict(list) ; for w in words: ; > d[len(w)].append(w) ; d[n] ; d
! d = defaultdict(lambda: defaultdict(int)) ; for w in words: ; > d[w[0]][w] += 1 ; {k: dict(v) for k, v in d.items()}
! d = defaultdict(set) ; for w in words: ; > d[len(w), n].add(w) ; {k: len(v) for k, v in d.items()}
! c = Counter(words) ; c, c[t], c.most_common(), c.most_common(1), c.most_common(n), c.total(), list(c.elements())
! c = Counter(s) ; c.update(words) ; c.subtract(t) ; c["a"] += 1 ; c += Counter(t) ; c, c + Counter(words)
! a, b = Counter(words), Counter(s.split()) ; a - b, a & b, sorted(a.keys() & b.keys()), sorted(a.keys() - {t}), len(set(s) | a.keys())
RATES.get(t), RATES.get(n), (t, n) in RATES, RATES[t]
NESTED.get(t, {}).get("b", [0])[0], t in STOP, sorted(STOP), [w for w in STOP if w in s]
[name for name, pattern in PATTERNS.items() if pattern.search(s)], functools.reduce(lambda text, step: step(text), STEPS, s)
# sets
len(set(words)), sorted(set(numbers)), t in set(words), max(set(s)), set(words) == {t}, set(numbers) <= {n, m, 0}
list(set(words)), list(set(numbers)), list({(w, len(w)) for w in words}), list({i / 4, 1.5, n}), list(frozenset(s))
set(words[:1]), frozenset(numbers[:1]), {s, s}
! a, b = set(words), set(s.split()) ; list(a | b), list(a & b), list(a - b), sorted(a ^ b), a.isdisjoint(b), a.issuperset(b)
! a = set(numbers) ; list(a.union(range(n))), list(a.intersection([n, m, 1])), list(a.difference([n, m])), list(a.copy())
! a = set(numbers) ; a.discard(n) ; a.add(m) ; a.update(range(n * 3)) ; a -= {1, 2} ; a |= set(numbers[::2]) ; a.remove(m) ; a.pop(), list(a)
! a = set(words) ; a &= set(words[1:]) ; a.add(t) ; list(a), sorted(a - STOP), hash(s), hash((i, s))
# iteration
list(range(n)), list(range(n, m)), list(range(m, n, -2)), len(range(n, m)), n in range(0, m, 2), list(reversed(range(n, m)))
list(enumerate(words, n)), list(zip(words, numbers, s)), list(zip(words, words[1:])), list(reversed(words))
list(map(len, words)), list(map(max, numbers, numbers[1:])), list(filter(None, numbers)), list(filter(str.isalpha, words))
any(numbers), all(numbers), any(w in s for w in words), next((w for w in words if "a" in w), None), next(iter(words))
! it = iter(numbers) ; first = next(it) ; first, next(it, None), list(zip(it, it))
list(zip(*zip(words, numbers))), list(zip(*[w.split("a") for w in words]))
list(chain(words, numbers)), list(chain.from_iterable(words)), list(islice(numbers, 3)), list(islice(words, 1, None, 2))
list(combinations(numbers[:5], 2)), list(combinations(words[:5], 3)), list(permutations(t[:3], 2)), list(product(t[:2], (1, 2)))
[list(combinations(words[:6], k)) for k in range(n)]
list(accumulate(numbers)), list(accumulate(numbers, max)), list(pairwise(words)), list(zip_longest(words, numbers))
list(takewhile(bool, numbers)), list(dropwhile(bool, numbers)), list(compress(words, numbers)), list(zip(count(n), words)), list(repeat(t, n))
[(k, len(list(g))) for k, g in groupby(s)], [(k, list(g)) for k, g in groupby(sorted(words, key=len), key=len)]
functools.reduce(operator.add, numbers), functools.reduce(lambda a, b: a * 31 % 1000 + b, numbers, n)
# statements and calls
list(windows(words)), list(windows(numbers, size=3)), SCALE.of(n), SCALE.double, initial(s, t, end="."), AT_LEAST_TWO(n)
! steps = 0 ; k = abs(n) + 1 ; while k != 1: ; > k = k // 2 if k % 2 == 0 else 3 * k + 1 ; > steps += 1 ; steps
! for w in words: ; > if w == t: ; >> break ; > if not w: ; >> continue ; else: ; > w = None ; w
! def bump(k): ; > nonlocal n ; > n += k ; > return n ; [bump(k) for k in numbers], n
! log = [] ; try: ; > log.append(int(t)) ; except ValueError: ; > log.append("bad") ; else: ; > log.append("good") ; log
! log = [] ; for k in numbers: ; > try: ; >> if k > 3: ; >>> continue ; >> log.append(k) ; > finally: ; >> log.append("then") ; log
! try: ; > if n < 0: ; >> raise Odd("negative") ; > assert m ; except Odd: ; > n = "odd" ; except AssertionError: ; > n = "zero" ; n
! match words: ; > case []: ; >> r = 0 ; > case ["a" | "b", w]: ; >> r = w ; > case [w] if n > 0: ; >> r = [w] ; > case _: ; >> r = None ; r
[k2 for k in numbers if (k2 := k * k) > 4], 0 < n <= m < 5, (lambda a, b=n: a + b)(m)
# dates
! d = date.fromordinal(730000 + i % 9999) ; d, d.year, d.month, d.day, d.weekday(), d.isoweekday(), d.isocalendar()[1], str(d), d.isoformat(), d.toordinal()
date(2024, n + 5, m + 26), datetime(2023, 2, m + 25, n + 18, 59)
! d = EPOCH + timedelta(seconds=i % 10**9, microseconds=n) ; d, d.date(), d.hour, d.minute, d.second, d.microsecond, str(d), d.isoformat(), d > EPOCH, d - EPOCH
! d = EPOCH + timedelta(hours=i % 10**5) ; d.strftime("%Y-%m-%d %H:%M:%S.%f %y %j %w%%é"), d.strftime("%a %b %U"), d.strftime("%I%p"), f"{d:%Y/%m}"
! d = EPOCH - timedelta(days=n, minutes=j % 999) ; d.replace(minute=0, second=0), d.replace(day=30), d.replace(tzinfo=EAST).astimezone(timezone.utc)
! t = timedelta(seconds=i % 10**7 - 999, weeks=n) ; t, t.days, t.seconds, t.total_seconds(), -t, abs(t), t * m, t / timedelta(hours=1), t // 7, bool(t), str(t)
datetime.fromtimestamp(abs(i) % 2**31), datetime.fromtimestamp(x % 1e9, timezone.utc), datetime.fromtimestamp(n, tz=EAST), date.fromtimestamp(abs(j) % 2**31)
(EPOCH + timedelta(hours=i % 10**5)).timestamp(), EPOCH.replace(second=abs(n), tzinfo=EAST).timestamp(), timedelta(hours=x % 9)
sorted(date(2020, 1, 1) + timedelta(days=k) for k in numbers), len({EPOCH + timedelta(days=k) for k in numbers})
! g = time.gmtime(x % 2e9) ; tuple(g), g.tm_year, g[7], time.strftime("%Y-%m-%d %I%p", g), time.strptime(f"{n} {m} 2020", "%d %m %Y")[:], time.mktime(time.strptime(str(2000 + n), "%Y"))
# patterns and other modules
re.findall(r"\w+", s), re.findall("[a-z]+", s), re.findall("[^,a]+", s), re.findall(r"(\w)(\d)?", s), re.split(r"\s*,\s*", s), re.split(r"(\W)", s, maxsplit=2)
re.sub(r"\s+", " ", s), re.sub(r"(\w)(\w)", r"\2\1", s, count=2), re.sub("[a-z]", lambda m: m[0].upper(), s), re.subn("x*", "-", s)
! m = re.search(r"(?P<word>[^\W\d]+)\W(\d+)?", s) ; m.group("word"), m.groups(""), m.groupdict(), m.span(), m.start(2), m.end(), m.group(1, 2)
[(m.start(), m.group()) for m in re.finditer(r"\b\w", s)], bool(re.match("the", s, re.I | re.A)), re.findall(rb"\w+", s.encode())
re.findall(r"(?<!a)b|(?<=\d)\D|a(?=b)", s), re.findall(r"(\w)\1", s), re.findall(r"(?>a+)b|\d++", s)
json.dumps(s + t), json.dumps((i, x, (), None, [n > 0], words)), json.dumps({i: s, x: y, None: (), t: {}}), json.dumps(json.loads(json.dumps([s, {t: x}])))
json.dumps({"a": s, "b": numbers}), json.loads(json.dumps({"a": s, "b": [i, x, None, True, {"c": words}]}))
! d = json.loads(json.dumps({"a": s, "b": numbers, "c": n or None})) ; d["a"].lower(), sum(d["b"]), d.get("c") or 0, "z" in d, d["c"] + 1
! d = json.loads(json.dumps({"a": [n, x], "b": [m, s if m > 5 else y], "c": t})) ; d["a"] < d["b"], max(d["a"]), sorted(d["b"]), d["a"][1] >= d["b"][1]
! d = json.loads(json.dumps({"a": s})) ; d["when"] = EPOCH ; d["b"] = (n, m) ; d
urlparse("//" + t).netloc, urlsplit("http://a.b:80/" + t).hostname, unquote(s)
"""


def _body(entry):
    if not entry.startswith("! "):
        return [], entry
    *statements, result = entry[2:].split(" ; ")
    return [
        "    " * (len(line) - len(text := line.lstrip(">"))) + text.strip() for line in statements
    ], result


OPERATIONS = {entry: _body(entry) for entry in _TABLE.splitlines() if entry and not entry.startswith("#")}
