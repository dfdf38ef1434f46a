"""From commands and Hadoop's properties to the programs of a step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from mr_magics.errors import UsageError
from mr_magics.programs.program import Programs, Reducer
from mr_magics.programs.streaming.aggregate import AggregateReducer
from mr_magics.programs.streaming.command import split_command
from mr_magics.programs.streaming.key_fields import KeyField, parse_key_fields
from mr_magics.programs.streaming.key_order import KeyOrder
from mr_magics.programs.streaming.process import Command
from mr_magics.programs.streaming.properties import Properties
from mr_magics.programs.streaming.records import LineFormat
from mr_magics.programs.streaming.roles import StreamingCombiner, StreamingMapper, StreamingReducer

INPUT_FORMAT, PARTITIONER = "mapred.input.format.class", "mapred.partitioner.class"
INPUT_FORMATS = ("TextInputFormat", "KeyValueTextInputFormat", "SequenceFileAsTextInputFormat")
_COMPARATORS = ("Text$Comparator", "KeyFieldBasedComparator")
_PARTITIONERS = ("HashPartitioner", "KeyFieldBasedPartitioner")
_IDENTITIES = ("lib.IdentityMapper", "lib.IdentityReducer")


class Builder:
    """`texts` has a command for each role that has one, and `names` counts the schema's."""

    def __init__(
        self, texts: Mapping[str, str], variables: Mapping[str, str], properties: Properties, names: int
    ) -> None:
        self.commands: list[Command] = []
        self._texts, self._variables, self._properties, self._names = texts, variables, properties, names

    def programs(self, reducers: int) -> Programs:
        map_output = self._output("map")
        mapper = self._mapper(map_output, None if reducers else self._names)
        order = self._order(reducers)
        separator = self._properties.separator("stream.reduce.input.field.separator")
        if not reducers:
            return Programs(mapper)
        # A combiner's lines are laid out as its input is, and it must give back the mapper's key.
        combined = map_output if separator == map_output.separator else LineFormat(separator)
        command = self._command("combiner", combined)
        combiner = StreamingCombiner(command, separator, order) if command else None
        return Programs(
            mapper, combiner, self._reducer(separator), order.shuffle, order.add_columns, reducers
        )

    def _mapper(self, output: LineFormat, names: int | None) -> StreamingMapper:
        properties, keyed_lines = self._properties, None
        if properties.java_class(INPUT_FORMAT, INPUT_FORMATS) == "KeyValueTextInputFormat":
            name = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
            keyed_lines = LineFormat(properties.separator(name)[:1])
        ignore = "stream.map.input.ignoreKey"
        return StreamingMapper(
            self._command("mapper", output),
            properties.separator("stream.map.input.field.separator"),
            names,
            properties.flag(ignore, True) if ignore in properties.values else None,
            keyed_lines,
        )

    def _reducer(self, separator: bytes) -> Reducer:
        if self._texts.get("reducer", "").lower() == "aggregate":
            return AggregateReducer(self._names)
        return StreamingReducer(self._command("reducer", self._output("reduce")), separator, self._names)

    def _output(self, phase: str) -> LineFormat:
        return LineFormat(
            self._properties.separator(f"stream.{phase}.output.field.separator"),
            self._properties.count(f"stream.num.{phase}.output.key.fields", 1),
        )

    def _order(self, reducers: int) -> KeyOrder:
        properties = self._properties
        order = KeyOrder(reducers, separator=properties.separator("mapreduce.map.output.key.field.separator"))
        comparator = properties.java_class("mapreduce.job.output.key.comparator.class", _COMPARATORS)
        if comparator == "KeyFieldBasedComparator":
            order = replace(order, compared=self._key_fields("keycomparator"))
        if properties.java_class(PARTITIONER, _PARTITIONERS) == "KeyFieldBasedPartitioner":
            leading = properties.count("num.key.fields.for.partition", -1, least=0)
            by_count = (KeyField(last=leading),) if leading > 0 else ()
            order = replace(order, hashed=self._key_fields("keypartitioner") if leading < 0 else by_count)
        return order

    def _key_fields(self, user: str) -> tuple[KeyField, ...]:
        none: tuple[KeyField, ...] = ()
        return self._properties.parsed(f"mapreduce.partition.{user}.options", none, parse_key_fields)

    def _command(self, role: str, output: LineFormat) -> Command | None:
        text, properties = self._texts.get(role), self._properties
        if text is None or text.endswith(_IDENTITIES):
            return None
        if text.startswith("org.apache.hadoop."):
            raise UsageError(f"the {role} {text} is a Java class; give a command, or run it from a Java job")
        own = properties.text(f"mapreduce.{'reduce' if role == 'reducer' else 'map'}.env")
        entries = (entry.partition("=") for entry in (own or properties.text("mapred.child.env")).split(","))
        limit = properties.text("stream.jobconf.truncate.limit")
        length = int(limit) if limit.isdecimal() else None
        command = Command(
            role,
            text,
            split_command(text),
            output,
            {name: value[:length] for name, value in properties.values.items()},
            {**{name.strip(): value for name, equals, value in entries if equals}, **self._variables},
            properties.flag("stream.non.zero.exit.is.failure", True),
            properties.text("stream.stderr.reporter.prefix", "reporter:"),
        )
        self.commands.append(command)
        return command
