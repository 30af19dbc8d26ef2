"""Errors that users can act on, and how commands show them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or setting that cannot be used. The message is one line that names it and the cause."""


class Interrupted(Exception):
    """The work was asked to stop, and has saved what it did."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file or family at fault in front of an error's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__


def describe(error: Exception) -> str:
    named = isinstance(error, OSError) and error.filename
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and named else str(error)
    return " ".join(message.splitlines())


def report(error: Exception) -> None:
    print("error:", describe(error), file=sys.stderr)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line instead of a traceback when its input is at fault."""
    try:
        yield
    except BrokenPipeError:  # as when piped into head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, OSError) as error:
        report(error)
        sys.exit(1)
    except Interrupted:
        print("stopped and saved; the same command resumes it", file=sys.stderr)
        sys.exit(130)
    except KeyboardInterrupt:
        sys.exit(130)
