"""The command. Each subcommand's module loads only when it is run, so `--help` is instant."""

import atexit
import gc
import io
import logging
import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module

from monitor.cli.arguments import parser
from monitor.errors import AdviceError, ConfigError, ScoreError
from monitor.export.text import printable

TABLES_LOGGER = "monitor.formats.tables"  # says how each file's columns were read


class _OneLine(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802 (the base's name)
        return printable(super().formatMessage(record))


class _OncePerFile(logging.Filter):
    """A command may read a file twice. Each message about one starts with its path."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[object] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name != TABLES_LOGGER or record.levelno > logging.INFO:
            return True
        key = record.getMessage().partition(": read ")[0]
        new = key not in self._seen
        self._seen.add(key)
        return new


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    # The products here are too thin to gain from BLAS threads, which spin on the model's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and lists of rows make many objects and no cycles. Nor is any worth finding at exit.
    gc.set_threshold(50_000, 5, 5)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    serving = arguments.command == "run"
    layout = "%(asctime)s %(levelname)s %(message)s" if serving else "%(message)s"
    handler.setFormatter(_OneLine(layout, "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.INFO if serving else logging.WARNING, handlers=[handler])
    if not serving and arguments.command != "demo":
        logging.getLogger(TABLES_LOGGER).setLevel(logging.INFO)
        handler.addFilter(_OncePerFile())
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 in any locale. Other text escapes what the locale cannot show.
        encoding = (
            "utf-8"
            if getattr(arguments, "json", False) or getattr(arguments, "events", False)
            else None
        )
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        return int(import_module(f"monitor.cli.{arguments.command}").main(arguments) or 0)
    except AdviceError as error:
        from monitor.cli.options import advised

        lines = map(printable, advised(error, arguments, sys.argv[1:] if argv is None else argv))
        print("prevalence-monitor:", "\n".join(lines), file=sys.stderr)
        return 2
    except (ConfigError, ScoreError) as error:
        print(f"prevalence-monitor: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
