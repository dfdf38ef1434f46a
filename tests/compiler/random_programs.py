"""Seeded random mappers, reducers, patterns and hostile text."""

# ruff: noqa: E501, SIM905

import re

WORDS = [
    *"a b ab aab abab the The THE x_y don't 0 1 7 -7 +3 007 -0 42 1_0 1.5 -0.0 .5 5. 1e3 1e 1e400 nan inf 0x1f".split(),
    *"9223372036854775807 -9223372036854775808 9223372036854775808 9007199254740993 4611686018427387904".split(),
    *'é É ß ẞ İ ı ſ K Σ ΟΔΟΣ ς ǅ ﬁ ² ½ ٣ １２ 中文 😀 e\u0301 a\u203fb \ua7cb \U0001e4f0 "q" [x] $0 \\ %s {} a=1 a.b'.split(),
]
GAPS = [*"   ,,\t\n\r\x1c\x85\xa0\u2003\u200b\0", "  ", "", "", ", "]
ATOMS = [*'aab ,1"=é', *r". . \w \w \W \d \d \D \s \S \S [ab] [^a] [a-z] [^,] [\w'] [^\W\d] \. k s".split()]
ANCHORS = ["^", "$", r"\b", r"\A", r"\Z"]
REPEATS = ["", "", "", "+", "+", "*", "?", "+?", "*?", "??", "{2}", "{1,2}"]

PRELUDE = """
STOP = {"a", "the", "é", "1"}
LARGE = set(map(str, range(3000)))
SCORES = {"a": 1, "the": -2, "ab": 2**62, "7": 0}
MIXED = {"a": 1.5, "b": 2, "the": None, 1: "one", 7: "seven", ("a", 1): 3}
PLACES = {"a": ("x", 1), "b": ("y", 2)}
NAMES = ["zero", "one", "two"]
MANY = [str(n) for n in range(40)]

def tidy(word, extra="'"):
    if not word:
        return "?"
    return word.strip(extra).lower()

def pairs(items):
    for index in range(1, len(items)):
        if items[index] == "b":
            return
        yield items[index - 1], items[index]

def parse(text):
    for mark in "=.":
        if mark in text:
            return text.partition(mark)[::2]
    return None

"""
# Each template's <parts> are filled with expressions of those types.
TEMPLATES = {
    "str": """
        <str>.lower() | <str>.upper() | <str>.strip() | <str>.lstrip(<text>) | <str>.rstrip(<text>) | <str>.title()
        <str>[<small>:<small>] | <str>[<small>:] | <str>[:<int>] | <str>[<small>] | <str>[<int>] | <str>[::-1]
        <str>.replace(<text>, <text>) | <str>.replace(<str>, <str>, 1) | (<str> + <str>) | (<str> * 2) | str(<any>)
        <list>[<small>] | <list>[<int>] | <text>.join(<list>) | <str>.join([<str>, <str>]) | min(<list>) | tidy(<str>)
        f"{line}:{len(line)}" | f"{len(line) / 3:.2f}{line!r}" | format(<float>, ".1f") | "%s-%d" % (<str>, <int>) | "{}/{}".format(<any>, <int>)
        <str>.partition(<text>)[<small>] | <str>.rpartition(<text>)[0] | <str>.removeprefix(<str>) | <str>.zfill(3)
        (<str> if <bool> else <str>) | (<str> or <str>) | max(<str>, <str>) | NAMES[<int>] | PLACES.get(<str>, ("", 0))[0]
        re.sub(<pattern>, <text>, <str>) | <match>.group() | (<match> or "-")[0] | (parse(<str>) or "no")[1]
        <str>.removesuffix(<text>) | <str>.translate(str.maketrans("aé", "éb", "$.1")) | (<str>, <str>)[<int>]
        <day>.strftime("%Y-%m-%d") | str(<day>) | max(<dict>, key=len) | next(csv.reader([<str>]))[<small>] | next(iter(<set>))
        max(<list>, key=len) | min(<str>, <str>, key=float) | unquote(<str>) | urlparse("//" + <str>).netloc
    """,
    "int": """
        int(<str>) | len(<str>) | len(<str>) | len(<list>) | int(<float>) | abs(+<int>) | (-<int>) | int(<bool>)
        (<int> + <int>) | (<int> - <int>) | (<int> * <int>) | (<int> // <int>) | (<int> % <int>) | ((<int>) ** 2)
        min(<int>, <int>) | <str>.find(<text>) | <str>.count(<text>) | <str>.rfind(<str>) | <list>.count(<str>)
        SCORES.get(<str>, 0) | SCORES[<str>] | sum(<ints>) | max(<ints>) | round(<float>) | len(set(<list>))
        (<int> if <bool> else <int>) | (<int> & <int>) | (<bool> + <bool>) | <ints>[<small>] | (<int> or <int>)
        <dict>.get(<str>, 0) | <dict>[<str>] | len(<dict>) | len(<set>) | sum(<dict>.values()) | (<day> - <day>).days | <day>.month
        divmod(<int>, <int>)[<small>] | <list>.index(<str>) | MANY.index(<str>)
    """,
    "float": """
        float(<str>) | float(<int>) | (<int> / <int>) | (<float> + <int>) | (<float> * <float>) | (<float> / <float>)
        (<float> - <float>) | (<float> // <float>) | (<float> % <int>) | (-<float>) | abs(<float>) | round(<float>, 1)
        max(<float>, <float>) | math.sqrt(<int>) | sum(n / 10 for n in <ints>) | max([n / 3 for n in <ints>])
    """,
    "bool": """
        (<str> == <str>) | (<str> < <str>) | (<int> <= <int> < <int>) | (<int> != <int>) | (<float> >= <int>)
        (<float> == <float>) | (<any> == <any>) | (<any> is None) | (<str> in <str>) | (<text> in <str>) | bool(<any>)
        (<str> in STOP) | (<str> not in LARGE) | (<str> in <list>) | (<any> in MIXED) | (<int> in (1, 2, 7))
        (<str> in {"a", "b"}) | (<str> in [<str>, <str>]) | (not <any>) | (<bool> and <bool>) | (<bool> or <bool>)
        <str>.isdigit() | <str>.isalpha() | <str>.isalnum() | <str>.isspace() | <str>.islower() | <str>.isupper()
        <str>.startswith(<str>) | <str>.endswith((<text>, <text>)) | bool(<match>) | (<match> is not None)
        any(w in <str> for w in <list>) | all(<ints>) | any(w in <str> for w in NAMES) | isinstance(<any>, int)
        <str>.startswith(<str>, <int>) | (<str> in <dict>) | (<str> in <set>) | (<set> <= <set>) | (<day> < <day>) | (<list> < <list>)
    """,
    "list": """
        <str>.split() | <str>.split() | <str>.split(<text>) | <str>.split(<text>, <small>) | <str>.split(None, 1)
        <str>.rsplit(<text>, 1) | re.findall(<pattern>, <str>) | re.findall("[a-zA-Z]+", <str>) | re.findall("[^ ,]+", <str>) | list(<str>)
        re.findall(r"\\b\\w+\\b", <str>) | re.split(<pattern>, <str>) | <list>[<small>:] | <list>[<int>:<small>]
        <list>[::2] | sorted(<list>) | sorted(set(<list>), reverse=True) | [<str>, <str>] | list(reversed(<list>))
        [w.lower() for w in <list>] | [w + <str> for w in <list> if w not in STOP] | list(map(str.upper, <list>))
        [a + b for a, b in zip(<list>, <list>)] | [c for w in <list> for c in w[:2] if <bool>] | <str>.splitlines()
        (<list> if <bool> else <list>) | [w for w in MANY if w in <str>] | list(filter(None, <list>))
        list(filter(str.isalpha, <list>)) | [a + b for a, b in combinations(<list>[:5], 2)]
        list(<set>) | list(<dict>) | sorted(<list>, key=len) | [b + a for a, b in pairs(<list>)] | (<list> + <list>)
        [w for w, n in Counter(<list>).most_common(<small>)] | heapq.nlargest(2, <list>, key=len) | list(islice(<list>, 1, 3))
    """,
    "ints": """
        [len(w) for w in <list>] | [int(w) for w in <list> if w.isdigit()] | list(range(len(<list>))) | sorted(<ints>)
        [i * len(w) for i, w in enumerate(<list>, 1)] | [<int>, <int>] | list(range(len(<str>) % 9, -2, -2))
    """,
    "dict": "{w: len(w) for w in <list>} | Counter(<list>) | dict(zip(<list>, <ints>)) | {<str>: <int>, <str>: <int>} | {**<dict>}",
    "set": "set(<list>) | {<str>, <str>} | {w[:1] for w in <list>} | <set>.union(<list>) | (<set> - <set>) | (<set> & <set>)",
    "day": "(date(2020, 1, 31) + timedelta(days=<int> % 999)) | datetime.fromtimestamp(<int> % 10**9).date()",
    "match": "re.match(<pattern>, <str>) | re.search(<pattern>, <str>) | re.fullmatch(<pattern>, <str>)",
    "key": "<str> | <str> | <int> | <bool> | <float> | (<str>, <int>) | (<str> if <bool> else None) | MIXED.get(<str>)",
    "any": "<key> | <key> | <key> | (<int> if <bool> else <float>) | (<str> and <int>) | parse(<str>)",
    "value": """
        <any> | <any> | <list> | <ints> | (<any>, <list>) | [<str>, <int>] | {"a": <any>, "b": <int>} | 1 | None
        <match>.groups() | sorted([(len(w), w) for w in <list>]) | (<list> or None) | [w.split("a") for w in <list>]
        <dict> | <day> | sorted(<set>) | json.loads(<str>) | sorted(<dict>.items(), key=lambda item: -item[1])
    """,
}
CHOICES = {kind: re.split(r" \| |\n\s*", text.strip()) for kind, text in TEMPLATES.items()}
CHANGES = {
    "list": [
        "@.append(<str>)",
        "@.sort(key=len)",
        "@.reverse()",
        "@.insert(<small>, <str>)",
        "@[<small>] = <str>",
        "@.pop()",
    ],
    "ints": ["heapq.heappush(@, <int>)", "@.extend(<ints>)", "@[<small>] += <int>", "del @[:<small>]"],
    "dict": ["@[<str>] = <int>", "@.pop(<str>, 0)", "@.setdefault(<str>, <int>)", "@.update(<dict>)"],
    "set": ["@.add(<str>)", "@.discard(<str>)", "@.update(<list>)", "@ -= <set>"],
}
LITERALS = {
    "text": ['" "', '","', '"a"', '"ab"', '"é"', '""', '"$0"', '". "', '"1"'],
    "small": ["0", "0", "1", "1", "2", "3", "-1", "-2"],
    "str": ['"a"', '"the"', '"12"', '""'],
    "int": ["1", "2", "-3", "10", "0"],
    "float": ["0.1", "-0.0", "2.5", "1e308"],
    "bool": ["True", "False"],
}
FROM_LINE = {
    "str": "line",
    "int": "len(line)",
    "float": "(len(line) / 10)",
    "bool": '("a" in line)',
    "list": "line.split()",
    "ints": "[len(w) for w in line.split()]",
    "dict": "dict.fromkeys(line.split(), 1)",
    "set": "set(line.split())",
    "day": "date(2024, 2, 1 + len(line) % 29)",
}


def hostile_text(rng):
    pieces = [rng.choice(WORDS) + rng.choice(GAPS) for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 5, 8]))]
    return rng.choice(["", "", "", " "]) + "".join(pieces)


def pattern(rng, depth=2):
    def piece():
        roll = rng.random()
        if roll < 0.08:
            return rng.choice(ANCHORS)
        if roll < 0.35 and depth:
            branches = "|".join(pattern(rng, depth - 1) for _ in range(rng.choice([1, 1, 2])))
            unbounded = ["+", "*?"] * (not set("*+?{|") & set(branches))  # else Python may backtrack for ever
            return (
                f"{rng.choice(['(', '(', '(?:'])}{branches}){rng.choice(['', '', '?', '{1,2}', *unbounded])}"
            )
        return rng.choice(ATOMS) + rng.choice(REPEATS)

    flags = rng.choice(["", "", "", "", "(?i)", "(?a)", "(?s)", "(?m)"]) if depth == 2 else ""
    return flags + "".join(piece() for _ in range(rng.randint(1, 4 if depth == 2 else 2)))


class Writer:
    def __init__(self, rng):
        self.rng, self.names = rng, 0

    def expression(self, kind, variables, depth):
        rng = self.rng
        if kind == "pattern":
            return repr(pattern(rng, 1))
        if kind in ("text", "small"):
            return rng.choice(LITERALS[kind])
        if kind in FROM_LINE and (depth <= 0 or rng.random() < 0.3):
            if kind in LITERALS and rng.random() < 0.2:
                return rng.choice(LITERALS[kind])
            return rng.choice([name for name, its in variables.items() if its == kind] or [FROM_LINE[kind]])
        return self.fill(rng.choice(CHOICES[kind]), variables, depth - (kind in FROM_LINE))

    def fill(self, template, variables, depth=2):
        return re.sub(r"<(\w+)>", lambda part: self.expression(part[1], variables, depth), template)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def block(self, variables, depth, in_loop=False):
        variables, lines = dict(variables), []
        for _ in range(self.rng.randint(1, 3)):
            lines += self.statement(variables, depth, in_loop)
        return [f"    {line}" for line in lines]

    def statement(self, variables, depth, in_loop):
        rng, name, other = self.rng, self.name(), self.name()

        def fill(template):
            return self.fill(template, variables)

        def inner(in_loop=in_loop, **new):
            return self.block(variables | new, depth - 1, in_loop)

        match rng.randrange(18 if depth else 7):
            case 0:
                kind = rng.choice(list(FROM_LINE))
                name = rng.choice(
                    [name] + [old for old, its in variables.items() if its == kind and not in_loop]
                )
                line = fill(f"{name} = <{kind}>")
                variables[name] = kind
                return [line]
            case 1:
                return [fill(f"if <bool>: {'continue' if in_loop else 'return'}")]
            case 2:
                return [fill(rng.choice(["context.count('g', <key>)", "context.count('g', 'n', <int>)"]))]
            case 3 | 4 | 5:
                return [fill(rng.choice(["yield <key>, <value>", "context.write(<key>, <value>)"]))]
            case 6:
                kind = rng.choice(list(CHANGES))
                owners = [old for old, its in variables.items() if its == kind and not in_loop]
                owner, first = (rng.choice(owners), []) if owners else (name, [fill(f"{name} = <{kind}>")])
                variables[owner] = kind
                return first + [fill(change.replace("@", owner)) for change in rng.sample(CHANGES[kind], 2)]
            case 13:
                test = fill(f"while {name} < 3 and <bool>:")
                return [f"{name} = 0", test, f"    {name} += 1", *inner(True, **{name: "int"})]
            case 14:
                loop = fill(f"for {name}, {other} in list(<dict>.items()):")
                return [loop, *inner(True, **{name: "str", other: "int"}), "else:", *inner()]
            case 15:
                start = f"{other} = {rng.choice(['0', 'None', '(0, None)'])}"
                change = self.fill(f"    if <bool>: {other} = <any>", variables | {name: "str"})
                return [start, fill(f"for {name} in <list>:"), change, f"yield 'last', {other}"]
            case 16:
                return [fill("if <bool>:"), *inner(), fill("elif <any>:"), *inner(), "else:", *inner()]
            case 7:
                return [fill(f"if {name} := <match>:"), f"    yield {name}[0], {name}.groups()", *inner()]
            case 8 | 9:
                return [fill(f"for {name} in <list>:"), *inner(True, **{name: "str"})]
            case 10:
                leave = fill("    if <bool>: break")
                return [fill(f"for {name} in (<int>, <int>):"), *inner(True, **{name: "int"}), leave]
            case 11:
                return ["try:", *inner(), "except (ValueError, IndexError):", "    context.count('g', 'bad')"]
            case 12:
                unpacking = fill(f"    {name}, *{other} = <list>")
                return ["if line:", unpacking, *inner(**{name: "str", other: "list"})]
        return [
            f"total{name}, last{name} = 0, None",
            fill(f"for {name} in <ints>:"),
            f"    if last{name} is None or {name} > last{name}:",
            self.fill(f"        total{name} += <int>", variables | {name: "int"}),
            f"    last{name} = {name}",
            f"yield 'total', total{name}",
        ]


def mapper(rng):
    writer = Writer(rng)
    variables = {"line": "str", "key": "int"}
    body = [*writer.block(variables, 2), writer.fill("    yield <key>, <value>", variables)]
    return PRELUDE + "\n".join(["def mapper(key, line, context):", *body])


def reducer(rng):
    """For text keys, and values that are each a text and an integer."""
    writer = Writer(rng)
    variables = {"line": "str", "words": "list", "numbers": "ints"}
    start = rng.choice(
        [
            ["words, numbers = [w for w, _ in values], [pair[1] for pair in values]"],
            ["words, numbers = map(list, zip(*values))"],
            ["values.sort()", "words, numbers = [values[0][0]], [n for _, n in values[1:]]"],
            ["words, numbers = [], []", "for w, n in values:", "    words.append(w)", "    numbers += [n]"],
        ]
    )
    body = [*writer.block(variables, 2), writer.fill("    yield line, (<int>, <value>)", variables)]
    return PRELUDE + "\n".join(
        ["def reducer(line, values, context):", *(f"    {line}" for line in start), *body]
    )


def stateful_mapper(rng):
    """What it changes outlives each record, also one that then fails."""
    writer = Writer(rng)
    variables = {
        "line": "str",
        "total": "int",
        "last": "str",
        "tally": "dict",
        "recent": "list",
        "seen": "set",
    }
    changes = [
        "total += <int> % 99",
        "last = <str>[:9]",
        "tally[line[:1]] = <int>",
        "recent.append(last)",
        "seen.add(last)",
    ]
    body = [writer.fill(f"    {change}", variables) for change in rng.sample(changes, 3)]
    body[2:2] = writer.block({"line": "str"}, 1)
    body += [
        "    del recent[:-3]",
        writer.fill("    yield total, (<value>, len(seen), recent[:], dict(tally))", variables),
    ]
    start = "total, last, tally, recent, seen = 0, '', {}, [], set()\n"
    return PRELUDE + start + "\n".join(["def mapper(key, line, context):", "    global total, last", *body])
