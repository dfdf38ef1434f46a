"""The process-wide settings that a function can see. A worker has the kernel's while it runs a task."""

from __future__ import annotations

import calendar
import contextlib
import copy
import csv
import decimal
import importlib
import importlib.util
import io
import locale
import logging
import multiprocessing
import os
import pickle
import random
import re
import socket
import sys
import time
import warnings
import zoneinfo
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import mtrand

from mr_magics.core.errors import Failure, TaskFailed
from mr_magics.core.modules import own_modules
from mr_magics.core.processes import WORKER_ENVIRONMENT
from mr_magics.engine.shipping.captures import cannot_send
from mr_magics.engine.shipping.pickler import CodePickler, own_modules_by_value
from mr_magics.engine.shipping.state import decimal_rules

GENERATORS = ("random", "numpy.random")
DECIMAL = "the decimal context"
Clock = tuple[tuple[str, str], list[tuple[int, str]]]

_PLUMBING = ("mr_magics", "distributed", "tornado", "asyncio", "fsspec", "filelock")
_DIALECT = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)
_CATEGORIES = [name for name in vars(locale) if name.startswith("LC_") and name != "LC_ALL"]
_INSTANTS = [(year - 1970) * 31_556_952 + day * 86_400 for year in (1975, 2005, 2025) for day in (15, 195)]


@dataclass(frozen=True)
class Setting:
    get: Callable[[], Any]
    set: Callable[[Any], object]
    export: Callable[[Any], Any] = lambda value: value  # what is pickled, to load as the worker's value
    gist: Callable[[Any], Any] = lambda value: value  # what is compared
    per_thread: bool = False

    def differs(self, value: Any) -> bool:
        return bool(self.gist(self.get()) != self.gist(value))

    def ensure(self, value: Any) -> None:
        if self.differs(value):
            self.set(value)


def kernel_environment(*, for_own_workers: bool) -> bytes:
    """Another machine has its own import path and environment variables."""
    names = [name for name in SETTINGS if for_own_workers or name not in ("os.environ", "sys.path")]
    values = {name: SETTINGS[name].export(SETTINGS[name].get()) for name in names}
    buffer = io.BytesIO()
    with own_modules_by_value() as modules:
        try:
            CodePickler(buffer.write, modules).dump(values)
        except Exception as error:
            raise cannot_send("an option of NumPy or pandas", error) from None
    return buffer.getvalue()


class KernelEnvironment:
    """One job's settings, and the user's modules that it has imported, on one worker."""

    def __init__(self, kernel: bytes) -> None:
        self.values: dict[str, Any] = pickle.loads(kernel)
        self._modules: dict[str, ModuleType] = {}
        self._others: set[str] = set()

    @contextlib.contextmanager
    def in_process(self, first_paths: list[str]) -> Iterator[None]:
        path, self._others = self.values.get("sys.path", ()), set(sys.modules)
        self.values["sys.path"] = list(dict.fromkeys([*first_paths, *path, *sys.path]))
        sys.modules.update(self._modules)
        importlib.invalidate_caches()
        try:
            with self._applied(name for name, setting in SETTINGS.items() if not setting.per_thread):
                yield
        finally:
            self._modules = self.forget_modules()  # the next job may have other ones of those names

    def in_thread(self) -> contextlib.AbstractContextManager[None]:
        return self._applied(name for name, setting in SETTINGS.items() if setting.per_thread)

    def modules(self) -> list[str]:
        return own_modules(sys.modules.keys() - self._others)

    def forget_modules(self) -> dict[str, ModuleType]:
        modules = {name: sys.modules.pop(name) for name in self.modules()}
        for module in modules.values():
            _remove_hasty_bytecode(module)
        return modules

    def keep_changes(self) -> None:
        """The settings as they are now serve the job's later tasks."""
        self.values = {name: setting.get() for name, setting in SETTINGS.items()}

    @contextlib.contextmanager
    def _applied(self, names: Iterable[str]) -> Iterator[None]:
        before = {name: SETTINGS[name].get() for name in names}
        try:
            for name in filter(self.values.__contains__, before):
                SETTINGS[name].ensure(self.values[name])
            yield
        finally:
            for name, value in before.items():  # in the same order: the time zone follows the variables
                SETTINGS[name].ensure(value)


def _remove_hasty_bytecode(module: ModuleType) -> None:
    """Python goes by a source's size and whole second, so it would miss another edit within that second."""
    spec = getattr(module, "__spec__", None)
    if spec and spec.cached and spec.origin and spec.cached != spec.origin:
        with contextlib.suppress(OSError):
            if os.path.getmtime(spec.cached) < os.path.getmtime(spec.origin) + 2:
                os.remove(spec.cached)


def reseed(generator: str, seed: bytes) -> None:
    if generator == "random":
        random.seed(seed)
    else:
        np.random.seed(np.frombuffer(seed, np.uint32))


def _lacks(what: str, advice: str) -> TaskFailed:
    return TaskFailed(Failure(f"a worker does not have the notebook's {what}; {advice}"))


def _set_variables(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _set_dialects(dialects: Mapping[str, Mapping[str, Any]]) -> None:
    for name in csv.list_dialects():
        csv.unregister_dialect(name)
    for name, options in dialects.items():
        csv.register_dialect(name, **options)


def _set_default_context(context: decimal.Context) -> None:
    for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"):
        setattr(decimal.DefaultContext, name, getattr(context, name))


def _set_numpy_generator(value: tuple[type, dict[str, Any]]) -> None:
    if type(mtrand.get_bit_generator()) is not value[0]:
        mtrand.set_bit_generator(value[0]())
    np.random.set_state(value[1])


def _plain(state: Any) -> object:
    if isinstance(state, dict):
        return [(name, _plain(part)) for name, part in state.items()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _set_numpy_errors(value: tuple[dict[str, Any], Any]) -> None:
    np.seterr(**value[0])
    np.seterrcall(value[1])


def _set_print_options(options: Mapping[str, Any]) -> None:
    np.set_printoptions(**options)


def _clock() -> Clock:
    return time.tzname, [(local.tm_gmtoff, local.tm_zone) for local in map(time.localtime, _INSTANTS)]


def _zone() -> tuple[list[str | None], Clock]:
    """Names that the zone may have, and how to tell which it is: `TZ` counts only after `tzset`."""
    system = os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2]
    return [
        os.environ.get("TZ"),
        system or None,
        None,
        time.tzname[0] + f"{time.timezone / 3600:g}",
    ], _clock()


def _set_zone(zone: tuple[list[str | None], Clock]) -> None:
    for name in zone[0] if hasattr(time, "tzset") else ():
        _set_variables(
            {**os.environ, "TZ": name} if name else {n: v for n, v in os.environ.items() if n != "TZ"}
        )
        if sys.platform != "win32":
            time.tzset()
        if _clock() == zone[1]:
            return
    raise _lacks(f"time zone ({zone[1][0][0]})", "install it there, and name it in TZ for the notebook")


def _locale() -> dict[str, str]:
    names = {category: locale.setlocale(getattr(locale, category)) for category in _CATEGORIES}
    return names | {"encoding": locale.getencoding()}


def _set_locale(wanted: Mapping[str, str]) -> None:
    for category in wanted.keys() & set(_CATEGORIES):
        try:
            locale.setlocale(getattr(locale, category), wanted[category])
        except locale.Error:
            # Python sets this one by itself, and hardly uses more of it than the encoding.
            if category != "LC_CTYPE" or locale.getencoding() != wanted["encoding"]:
                raise _lacks(f"locale {wanted[category]}", "install it on every worker") from None


class _Category(type):
    """Matches a warning's class by name, so that no worker imports a library only to filter its warnings."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(f"{base.__module__}.{base.__qualname__}" == cls.__name__ for base in other.__mro__)


@dataclass(frozen=True)
class _CategoryName:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _Category, (self.name, (Warning,), {})


def _exported_filters(filters: list[Any]) -> list[Any]:
    """A filter that turns warnings into errors is meant for the user's code, and not for ours."""
    ours = ("ignore", None, Warning, re.compile(rf"({'|'.join(_PLUMBING)})\b"), 0)
    return [
        ours,
        *(
            (action, message, _CategoryName(f"{kind.__module__}.{kind.__qualname__}"), module, line)
            for action, message, kind, module, line in filters
        ),
    ]


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # it also has each module forget what it has warned of
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


class _ToJobLog(logging.Handler):
    """In place of a logger's handlers in the notebook, with the first one's format."""

    def __init__(self, level: int, formatter: logging.Formatter | None) -> None:
        super().__init__(level)
        self.setFormatter(formatter)

    def __reduce__(self) -> tuple[Any, ...]:
        is_plain = type(self.formatter) is logging.Formatter
        return _ToJobLog, (self.level, self.formatter if is_plain else None)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] not in _PLUMBING and record.threadName != "fsspecIO":
            try:
                sys.stderr.write(self.format(record) + "\n")
            except Exception:
                self.handleError(record)


_Logger = tuple[int, bool, bool, tuple[logging.Handler, ...]]
_UNTOUCHED: _Logger = logging.NOTSET, True, False, ()


def _loggers() -> dict[str, _Logger]:
    every = {"": logging.root, **logging.root.manager.loggerDict.copy()}
    found = {
        name: (logger.level, logger.propagate, logger.disabled, tuple(logger.handlers))
        for name, logger in every.items()
        if isinstance(logger, logging.Logger) and name.partition(".")[0] not in _PLUMBING
    }
    return {name: state for name, state in found.items() if state != _UNTOUCHED}


def _exported_loggers(loggers: Mapping[str, _Logger]) -> dict[str, _Logger]:
    def stand_ins(handlers: tuple[logging.Handler, ...]) -> tuple[logging.Handler, ...]:
        if shown := [handler for handler in handlers if not isinstance(handler, logging.NullHandler)]:
            return (_ToJobLog(min(handler.level for handler in shown), shown[0].formatter),)
        return (_ToJobLog(sys.maxsize, None),) if handlers else ()

    return {name: (*state[:3], stand_ins(state[3])) for name, state in loggers.items()}


def _set_loggers(loggers: Mapping[str, _Logger]) -> None:
    for name in loggers.keys() | _loggers().keys():
        logger = logging.getLogger(name)
        logger.level, logger.propagate, logger.disabled, handlers = loggers.get(name, _UNTOUCHED)
        logger.handlers = list(handlers)
    logging.root.setLevel(logging.root.level)  # every logger then forgets which levels were on


class _PandasOptions:
    """Those that are not at their default. Importing pandas takes a second, so they wait until it is."""

    def __init__(self) -> None:
        self._waiting: Mapping[str, Any] = {}

    def get(self) -> Mapping[str, Any]:
        config = sys.modules.get("pandas._config.config")
        if self._waiting or not config or not hasattr(sys.modules["pandas"], "DataFrame"):
            return self._waiting
        options = config._registered_options.items()  # pandas has no public list of them
        now = (
            (name, option.defval, reduce(getitem, name.split("."), config._global_config))
            for name, option in options
        )
        return {name: value for name, default, value in now if value is not default and value != default}

    def set(self, options: Mapping[str, Any]) -> None:
        self._waiting = {}
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if not (pandas := sys.modules.get("pandas")):
            self._waiting = options
            sys.meta_path[:0] = [self] if options else []
            return
        with warnings.catch_warnings(action="ignore"):  # the user has seen that one is deprecated
            for name in self.get().keys() - options.keys():
                pandas.reset_option(name)
            for name, value in options.items():
                with contextlib.suppress(KeyError):  # it belongs to a plug-in
                    pandas.set_option(name, value)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "pandas":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        run = spec.loader.exec_module

        def run_and_set(module: ModuleType) -> None:
            run(module)
            self.set(self._waiting)

        spec.loader.exec_module = run_and_set
        return spec


def _attribute(
    owner: Callable[[], object], name: str, export: Callable[[Any], Any] = lambda value: value
) -> Setting:
    return Setting(
        lambda: copy.copy(getattr(owner(), name)),
        lambda value: setattr(owner(), name, copy.copy(value)),
        export,
    )


_pandas_options = _PandasOptions()
SETTINGS = {
    "os.environ": Setting(os.environ.copy, _set_variables, lambda variables: variables | WORKER_ENVIRONMENT),
    "sys.path": _attribute(lambda: sys, "path", lambda path: list(map(os.path.abspath, path))),
    "sys.argv": _attribute(lambda: sys, "argv"),
    "time zone": Setting(_zone, _set_zone, gist=lambda zone: zone[1]),
    "zone folders": Setting(lambda: zoneinfo.TZPATH, zoneinfo.reset_tzpath),
    "locale": Setting(_locale, _set_locale),
    "first weekday": Setting(calendar.firstweekday, calendar.setfirstweekday),
    "recursion limit": Setting(sys.getrecursionlimit, sys.setrecursionlimit),
    "integer digits": Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    "CSV field limit": Setting(csv.field_size_limit, csv.field_size_limit),
    "CSV dialects": Setting(
        lambda: {
            name: {part: getattr(csv.get_dialect(name), part) for part in _DIALECT}
            for name in csv.list_dialects()
        },
        _set_dialects,
    ),
    "socket timeout": Setting(socket.getdefaulttimeout, socket.setdefaulttimeout),
    "start method": Setting(
        partial(multiprocessing.get_start_method, allow_none=True),
        partial(multiprocessing.set_start_method, force=True),
    ),
    # A worker under a Dask nanny is a daemon, which may have no `Pool`.
    "daemon": _attribute(multiprocessing.current_process, "daemon", lambda _: False),
    "warnings": Setting(lambda: list(warnings.filters), _set_filters, _exported_filters),
    "loggers": Setting(_loggers, _set_loggers, _exported_loggers),
    "logging.disable": Setting(lambda: logging.root.manager.disable, logging.disable),
    "pandas options": Setting(_pandas_options.get, _pandas_options.set),
    "random": Setting(random.getstate, random.setstate),
    "numpy.random": Setting(
        lambda: (type(mtrand.get_bit_generator()), np.random.get_state(legacy=False)),
        _set_numpy_generator,
        gist=lambda value: _plain(value[1]),
    ),
    "default decimal context": Setting(decimal.DefaultContext.copy, _set_default_context, gist=decimal_rules),
    DECIMAL: Setting(
        lambda: decimal.getcontext().copy(),
        lambda context: decimal.setcontext(context.copy()),
        gist=decimal_rules,
        per_thread=True,
    ),
    "NumPy errors": Setting(lambda: (np.geterr(), np.geterrcall()), _set_numpy_errors, per_thread=True),
    "NumPy printing": Setting(np.get_printoptions, _set_print_options, per_thread=True),
}
