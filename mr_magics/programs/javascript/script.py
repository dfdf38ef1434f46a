"""A user's script: loading it, and finding its lines in what V8 says of an error."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mr_magics.errors import Failure, Frame
from mr_magics.wording import shortened

_URL = "mr-script"
_THROWN = re.compile(
    r"(?P<url>[^\n]*?):(?P<line>\d+): (?P<reason>.*?)\n[^\n]*\n[ \t]*\^*(?:\n\n|\n?\Z)", re.S
)
_CALL = re.compile(rf"^    at (?:(?:async |new )?(\S+).* \()?{_URL}:(\d+):\d+\)?$", re.M)
_LINE_END = re.compile("\r\n|[\n\r\u2028\u2029]")
_MOST_FRAMES, _LONGEST_REASON, _LONGEST_LINE = 4, 2000, 200


class JavaScriptError(Exception):
    """An exception in a script that ran in this process."""


@dataclass(frozen=True)
class Source:
    text: str
    name: str

    @property
    def code(self) -> str:
        """Under a name that tells its frames from ours, and with no value: some would hang mini-racer."""
        return f"{self.text}\n;void 0\n//# sourceURL={_URL}"

    def failure(self, message: str, role: str, function: str) -> Failure:
        thrown = _THROWN.match(message)
        calls = [(name or function, int(line)) for name, line in _CALL.findall(message)]
        # After a syntax error, V8 has not read as far as the script's name.
        if not calls and thrown and (thrown["url"] == _URL or thrown["reason"].startswith("SyntaxError")):
            calls = [(function, int(thrown["line"]))]
        frames = tuple(self._frame(name, line) for name, line in reversed(calls[:_MOST_FRAMES]))
        reason = thrown["reason"] if thrown else message
        return Failure(shortened(reason, _LONGEST_REASON), role, frames=frames)

    def _frame(self, function: str, line: int) -> Frame:
        lines = _LINE_END.split(self.text.rstrip())
        line = min(line, len(lines))
        return Frame(self.name, line, function, shortened(lines[line - 1].strip(), _LONGEST_LINE))
