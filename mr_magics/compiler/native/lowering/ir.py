"""LLVM IR as text, in which every value is a 64-bit word.

Lowering repeats until its types settle and adds code to blocks that have ended, which is why this writes
text, and does not use `llvmlite.ir`. Pointers are spelled with their types, which LLVM 15 and later all read.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence

Word = int | str
"""A constant, or the name of an `i64`. A float is its bits, and a truth value is 0 or 1."""

PADDING = 32
"""How far past its end any text may be read, so that it can be scanned a word at a time."""

_FOLDS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne")},
    **{f"s{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": lambda a, b: a << (b & 63),
    "ashr": lambda a, b: a >> (b & 63),
    "lshr": lambda a, b: a % 2**64 >> (b & 63),
    "ult": lambda a, b: a % 2**64 < b % 2**64,
}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "ashr": 0, "lshr": 0, "mul": 1, "and": -1}


def wrapped(number: int) -> int:
    """As a signed word.

    >>> wrapped(2**64 - 1)
    -1
    """
    return (number + 2**63) % 2**64 - 2**63


def float_word(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


def result_type(width: int) -> str:
    """A function returns a status, which is 0 for success, and then its result's words."""
    return "{" + ", ".join(["i64"] * (width + 1)) + "}"


class BasicBlock:
    __slots__ = ("end", "label", "lines", "phis")

    def __init__(self, label: str) -> None:
        self.label, self.end = label, "unreachable"
        self.phis: list[str] = []
        self.lines: list[str] = []


class Module:
    """Functions, their data, and the symbols that they need from outside."""

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.imports: dict[str, object] = {}  # what each symbol stands for
        self.matchers: dict[object, str] = {}  # the function that each pattern has become
        self.tags: dict[object, int] = {}  # the number for each kind of a union's member
        self._globals: dict[object, tuple[str, Word]] = {}
        self._declarations: dict[str, str] = {}

    def data(self, content: bytes) -> Word:
        """The address of these bytes."""
        if content not in self._globals:
            escaped = "\\" + (content + bytes(PADDING)).hex("\\")
            self._define(content, "constant", len(content) + PADDING, f'c"{escaped}"')
        return self._globals[content][1]

    def memory(self, owner: object, size: int) -> Word:
        """The address of bytes that start as zeros, and last as long as the code."""
        if owner not in self._globals:
            self._define(owner, "global", size, "zeroinitializer")
        return self._globals[owner][1]

    def address_of(self, thing: object) -> Word:
        """The address that a Python object has where the code is linked."""
        symbols = (symbol for symbol, known in self.imports.items() if known is thing)
        symbol = next(symbols, f"object.{len(self.imports)}")
        self.declare(symbol, f'@"{symbol}" = external global i8')
        self.imports[symbol] = thing
        return f'ptrtoint (i8* @"{symbol}" to i64)'

    def declare(self, symbol: str, declaration: str, meaning: object = None) -> None:
        self._declarations[symbol] = declaration
        if meaning is not None:
            self.imports[symbol] = meaning

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        declarations = [text for symbol, text in self._declarations.items() if symbol not in defined]
        data = [definition for definition, _ in self._globals.values()]
        return "\n".join([*declarations, *data, *map(str, self.functions), ""])

    def _define(self, owner: object, kind: str, size: int, content: str) -> None:
        name, array = f"@data.{len(self._globals)}", f"[{size} x i8]"
        definition = f"{name} = private {kind} {array} {content}, align 8"
        self._globals[owner] = definition, f"ptrtoint ({array}* {name} to i64)"


class Function:
    """Appends instructions to `block`. Operations on constants are done at once."""

    def __init__(self, module: Module, name: str, parameters: int, returns: str, linkage: str = "") -> None:
        self.module, self.name, self.returns, self.linkage = module, name, returns, linkage
        self.parameters: list[Word] = [f"%p{number}" for number in range(parameters)]
        self.blocks: list[BasicBlock] = []
        self.size = 0
        self.block = self.new_block()
        self._origins: dict[Word, str] = {}  # the `i1` or `double` that a word was made from
        module.functions.append(self)

    def __str__(self) -> str:
        parameters = ", ".join(f"i64 {name}" for name in self.parameters)
        lines = [f'define {self.linkage} {self.returns} @"{self.name}"({parameters}) nounwind {{']
        for block in self.blocks:
            lines += [f"{block.label}:", *block.phis, *block.lines, block.end]
        return "\n".join([*lines, "}"])

    def new_block(self) -> BasicBlock:
        self.blocks.append(BasicBlock(f"b{len(self.blocks)}"))
        return self.blocks[-1]

    def new_name(self) -> str:
        self.size += 1
        return f"%v{self.size}"

    def emit(self, instruction: str) -> str:
        name = self.new_name()
        self.block.lines.append(f"{name} = {instruction}")
        return name

    # Integers

    def binary(self, operation: str, a: Word, b: Word) -> Word:
        if isinstance(b, int):
            if isinstance(a, int) and operation in _FOLDS:
                return wrapped(_FOLDS[operation](a, b))
            if _NEUTRAL.get(operation) == b:
                return a
        elif operation in ("shl", "ashr", "lshr"):  # beyond 63, LLVM's result is undefined
            b = self.emit(f"and i64 {b}, 63")
        return self.emit(f"{operation} i64 {a}, {b}")

    def compare(self, condition: str, a: Word, b: Word) -> Word:
        if isinstance(a, int) and isinstance(b, int):
            return int(_FOLDS[condition](a, b))
        return self.from_flag(self.emit(f"icmp {condition} i64 {a}, {b}"))

    def negate(self, truth: Word) -> Word:
        if isinstance(truth, int):
            return 1 - truth
        return self.from_flag(self.emit(f"xor i1 {self.flag(truth)}, true"))

    def select(self, truth: Word, a: Word, b: Word) -> Word:
        if isinstance(truth, int) or a == b:
            return a if truth else b
        return self.emit(f"select i1 {self.flag(truth)}, i64 {a}, i64 {b}")

    def flag(self, truth: Word) -> str:
        return self._origin(truth, "i1") or self.emit(f"icmp ne i64 {truth}, 0")

    def from_flag(self, flag: str) -> Word:
        word = self.emit(f"zext i1 {flag} to i64")
        self._origins[word] = f"i1 {flag}"
        return word

    # Floats

    def double(self, word: Word) -> str:
        if isinstance(word, int):
            return f"0x{word % 2**64:016X}"
        return self._origin(word, "double") or self.emit(f"bitcast i64 {word} to double")

    def from_double(self, double: str) -> Word:
        word = self.emit(f"bitcast double {double} to i64")
        self._origins[word] = f"double {double}"
        return word

    def _origin(self, word: Word, kind: str) -> str | None:
        its_kind, _, name = self._origins.get(word, "").partition(" ")
        return name if its_kind == kind else None

    # Memory

    def pointer(self, address: Word, bits: int = 8) -> str:
        return f"i{bits}* " + self.emit(f"inttoptr i64 {address} to i{bits}*")

    def load(self, address: Word, bits: int = 64, volatile: bool = False) -> Word:
        loaded = self.emit(f"load {'volatile ' * volatile}i{bits}, {self.pointer(address, bits)}, align 1")
        return loaded if bits == 64 else self.emit(f"zext i{bits} {loaded} to i64")

    def store(self, address: Word, word: Word, bits: int = 64) -> None:
        stored = word if bits == 64 else self.emit(f"trunc i64 {word} to i{bits}")
        self.block.lines.append(f"store i{bits} {stored}, {self.pointer(address, bits)}, align 1")

    def variable(self) -> str:
        """A word on the stack."""
        name = self.new_name()
        self.blocks[0].phis.append(f"{name} = alloca i64")
        return name

    def get(self, variable: str) -> Word:
        return self.emit(f"load i64, i64* {variable}")

    def put(self, variable: str, word: Word) -> None:
        self.block.lines.append(f"store i64 {word}, i64* {variable}")

    # Calls and control

    def call_c(self, symbol: str, returns: str, arguments: Sequence[str], meaning: object = None) -> str:
        """A function of LLVM's or of C's. Each argument is a type and an operand."""
        types = ", ".join(argument.partition(" ")[0] for argument in arguments)
        self.module.declare(symbol, f'declare {returns} @"{symbol}"({types}) nounwind', meaning)
        call = f'call {returns} @"{symbol}"({", ".join(arguments)})'
        if returns != "void":
            return self.emit(call)
        self.block.lines.append(call)
        return ""

    def call(self, symbol: str, words: Sequence[Word], width: int, meaning: object = None) -> list[Word]:
        """One of our functions. Returns its status and its result's words."""
        returns = result_type(width)
        result = self.call_c(symbol, returns, [f"i64 {word}" for word in words], meaning)
        return [self.emit(f"extractvalue {returns} {result}, {place}") for place in range(width + 1)]

    def finish(self, words: Sequence[Word]) -> None:
        result = "undef"
        for place, word in enumerate(words):
            result = self.emit(f"insertvalue {self.returns} {result}, i64 {word}, {place}")
        self.block.end = f"ret {self.returns} {result}"

    def jump(self, target: BasicBlock) -> None:
        self.block.end = f"br label %{target.label}"

    def branch(self, truth: Word, yes: BasicBlock, no: BasicBlock) -> None:
        self.block.end = f"br i1 {self.flag(truth)}, label %{yes.label}, label %{no.label}"

    def switch(self, word: Word, cases: dict[int, BasicBlock], otherwise: BasicBlock) -> None:
        listed = " ".join(f"i64 {number}, label %{block.label}" for number, block in cases.items())
        self.block.end = f"switch i64 {word}, label %{otherwise.label} [{listed}]"
