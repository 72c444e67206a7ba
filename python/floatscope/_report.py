"""A report as Python objects, and as a notebook shows it."""

import html
import json
import sys
from typing import Any


class Record(dict[str, Any]):
    """An object of the JSON report: `finding.kind` is `finding["kind"]`.

    A field that does not apply is None as an attribute.
    """

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401  Whatever JSON holds.
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)


def parse(text: str) -> Record:
    return json.loads(text, object_hook=Record)


def inline(text: str, page: str | None) -> str:
    """The diagnosis; and folded under it the page, whose scripts and styles stay in a frame."""
    shown = f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
    if page is None:
        return shown
    return (
        f"{shown}<details><summary>Explore the run</summary>"
        '<iframe title="floatscope" sandbox="allow-scripts" '
        f'style="width: 100%; height: 720px; border: 0" srcdoc="{html.escape(page)}"></iframe>'
        "</details>"
    )


def show(trace: object) -> None:
    """Under the cell in a notebook, and else on standard error."""
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display(trace)
    else:
        print(trace, file=sys.stderr)
