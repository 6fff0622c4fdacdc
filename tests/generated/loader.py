"""Runs each built program in a process of its own, forked from one that has imported torch.

No two libraries are ever in one process, so neither can lend the other a weak symbol, and a crash
ends only its own program.
"""

import ctypes
import multiprocessing
import signal

_TIME_LIMIT = 120
_CONTEXT = multiprocessing.get_context("forkserver")


def _answer(connection, function, arguments):
    signal.alarm(_TIME_LIMIT)
    connection.send(function(*arguments))


def with_torch(function, *arguments):
    """What `function` returns in a new process. Raises ChildProcessError if that process dies."""
    _CONTEXT.set_forkserver_preload(["torch"])
    reader, writer = _CONTEXT.Pipe(duplex=False)
    with reader:
        with writer:
            process = _CONTEXT.Process(target=_answer, args=(writer, function, arguments))
            process.start()
        try:
            return reader.recv()
        except EOFError:
            process.join()
            raise ChildProcessError(f"it ended with status {process.exitcode}") from None
        finally:
            process.join()


def _call(library, entry):
    import torch

    torch.set_num_threads(1)
    try:
        function = ctypes.CDLL(library)[entry]
    except OSError as error:
        return f"it cannot be loaded: {error}"
    function.restype = ctypes.c_char_p
    return function().decode(errors="backslashreplace")


def run(library, entry):
    """The text that a program gives, or why it gives none."""
    try:
        return with_torch(_call, str(library), entry)
    except ChildProcessError as error:
        return str(error)
