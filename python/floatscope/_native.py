"""The seam to the installed command and to the probe."""

import contextlib
import ctypes
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path


class FloatscopeError(RuntimeError):
    """The message names the cause and the way out."""


def executable() -> Path:
    """The one that was installed with this package: in a folder above it, or else on PATH."""
    for prefix in Path(__file__).absolute().parents:
        if (prefix / "bin/floatscope").is_file() and (prefix / "lib/floatscope").is_dir():
            return prefix / "bin/floatscope"
    found = shutil.which("floatscope")
    if found is None:
        raise FloatscopeError("the floatscope command was not found; reinstall floatscope")
    return Path(found)


def _refusal(said: bytes) -> FloatscopeError:
    text = said.decode(errors="replace").strip().removeprefix("floatscope: ")
    return FloatscopeError(text or "the floatscope command failed; see `floatscope doctor`")


def output_of(*arguments: str | Path) -> str:
    command = [executable(), *arguments]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        raise _refusal(result.stderr)
    return result.stdout.decode(errors="replace")


class Recorder:
    """`floatscope record` in a process of its own, and this process's probe reporting to it."""

    def __init__(self, options: Sequence[str]) -> None:
        importlib.import_module("torch")
        self._owner = os.getpid()
        # Python's sys.stderr is the cell in a notebook, and the descriptor is the server's log.
        self._said = tempfile.TemporaryFile("a+b")  # noqa: SIM115  It outlives this call.
        self._heard = 0
        # In a session of its own, so that interrupting a cell does not reach it.
        self._process = subprocess.Popen(
            [executable(), "record", *options],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._said,
            start_new_session=True,
        )
        self._probe: ctypes.CDLL | None = None
        try:
            socket, sampling, library = self._greeting()
            self._probe = ctypes.CDLL(os.fsdecode(library))
            self._probe.floatscope_begin_block(socket, sampling)
            self._relay()
        except BaseException:
            self.end(failed=True)
            raise

    def _greeting(self) -> list[bytes]:
        assert self._process.stdout is not None
        greeting = b""
        while greeting.count(b"\0") < 3:
            more = self._process.stdout.read(4096)
            if not more:
                raise _refusal(self._news())
            greeting += more
        return greeting.split(b"\0")[:3]

    def _news(self) -> bytes:
        news = os.pread(self._said.fileno(), 1 << 20, self._heard)
        self._heard += len(news)
        return news

    def _relay(self) -> None:
        if news := self._news():
            print(news.decode(errors="replace"), end="", file=sys.stderr)

    def end(self, *, failed: bool) -> bool:
        """Returns False in a forked child, which leaves the trace to its parent."""
        if self._probe is not None:
            self._probe.floatscope_end_block()
        if os.getpid() != self._owner:
            return False
        with self._said, self._process:
            assert self._process.stdin is not None
            with contextlib.suppress(BrokenPipeError):  # The report will say that it died.
                self._process.stdin.write(b"%d 0\n" % failed)
            self._process.send_signal(signal.SIGCONT)
            self._process.wait()
            self._relay()
        return True
