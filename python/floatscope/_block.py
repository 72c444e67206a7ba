"""Tracing for the length of a `with` block."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from types import TracebackType

from floatscope import _native, _report
from floatscope._native import FloatscopeError
from floatscope._report import Record

# Held while a block is open: the probe is the whole process's.
_tracing = threading.Lock()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class Trace:
    """What `trace` returns. Each time that it is entered, it records a new trace."""

    def __init__(self, output: Path | None, options: list[str], *, show: bool) -> None:
        self._folder = output
        self._options = options
        self._show = show
        self._recorder: _native.Recorder | None = None
        self._recorded = False
        self._renderings: dict[str, str] = {}

    def __enter__(self) -> "Trace":
        if not _tracing.acquire(blocking=False):
            raise FloatscopeError(
                "a floatscope.trace() block is open already, and it sees every thread; "
                "use that one, or leave it first"
            )
        try:
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="floatscope-"))
                weakref.finalize(self, _remove, str(self._folder), os.getpid())
            replace = ["--force"] if self._recorded and "--force" not in self._options else []
            options = [f"--output={self._folder}", *self._options, *replace]
            self._recorder = _native.Recorder(options)
        except BaseException:
            _tracing.release()
            raise
        self._recorded = True
        self._renderings = {}
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder is not None
        try:
            is_owner = recorder.end(failed=kind is not None)
        finally:
            _tracing.release()
        if is_owner and self._show:
            _report.show(self)

    @property
    def folder(self) -> Path:
        """Where the trace is. Unless `output` named it, it lasts as long as this object."""
        if self._folder is None or not self._recorded:
            raise FloatscopeError("nothing was traced yet; write `with floatscope.trace() as t:`")
        return self._folder

    def render(self, format: str = "text") -> str:
        """The report as text, json, html, markdown, sarif or junit."""
        if self._recorder is not None:
            raise FloatscopeError("the report is ready after the `with` block, not inside it")
        if format not in self._renderings:
            options = [f"--format={format}", "--color=never"]
            self._renderings[format] = _native.output_of("report", self.folder, *options)
        return self._renderings[format]

    @property
    def report(self) -> Record:
        """What `floatscope report --format json` prints."""
        return _report.parse(self.render("json"))

    @property
    def findings(self) -> list[Record]:
        """Errors, warnings and notes, the root cause first."""
        return self.report["findings"]

    @property
    def complete(self) -> bool:
        """False if tracing failed or records were lost: then no finding is no proof."""
        return self.report["complete"]

    def __repr__(self) -> str:
        if self._recorder is not None or not self._recorded:
            return f"<floatscope.Trace: {'tracing' if self._recorder else 'not entered'}>"
        try:
            return self.render().rstrip()
        except FloatscopeError as error:  # It must not take the place of the block's own.
            return f"floatscope: {error}"

    def _repr_html_(self) -> str:
        try:
            return _report.inline(repr(self), self.render("html"))
        except FloatscopeError:
            return _report.inline(repr(self), None)


def trace(
    output: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
    every: int = 1,
    steps: tuple[int | None, int | None] | None = None,
    max_trace_size: int | str = "1GB",
    show: bool = True,
) -> Trace:
    """Traces the operators that any thread of this process runs during a `with` block.

    The options are those of `floatscope run`; `steps` is `(A, B)`. Without `output` the trace is
    temporary. With `show`, the diagnosis appears as the block ends.
    """
    options = [f"--every={every}", f"--max-trace-size={max_trace_size}"]
    if steps is not None:
        first, end = ("" if step is None else step for step in steps)
        options.append(f"--steps={first}:{end}")
    if force:
        options.append("--force")
    return Trace(None if output is None else Path(output).absolute(), options, show=show)
