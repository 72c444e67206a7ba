"""The `floatscope_trace` fixture: it traces a test, and fails it on findings."""

from collections.abc import Generator, Iterable
from typing import Any

import pytest

import floatscope

_FAILING = {"error": {"error"}, "warning": {"error", "warning"}}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "floatscope(fail_on='error', allow=(), **options): trace the test, and fail it on findings",
    )


def _settings(item: pytest.Item) -> tuple[set[str], set[str], dict[str, Any]]:
    """The severities that fail, the kinds that do not, and the options of `trace`."""
    options: dict[str, Any] = {"show": False}
    for marker in reversed(list(item.iter_markers("floatscope"))):
        options |= marker.kwargs
    fail_on = options.pop("fail_on", "error")
    if fail_on not in _FAILING:
        pytest.fail(f"fail_on is 'error' or 'warning', not {fail_on!r}", pytrace=False)
    allow: str | Iterable[str] = options.pop("allow", ())
    return _FAILING[fail_on], {allow} if isinstance(allow, str) else set(allow), options


@pytest.fixture
def floatscope_trace(request: pytest.FixtureRequest) -> floatscope.Trace:
    """Traces the test's body, and fails it on an error or an incomplete trace.

    `@pytest.mark.floatscope(fail_on="warning", allow=["low-headroom"])` changes what fails.
    """
    return floatscope.trace(**_settings(request.node)[2])


# Around the call, not in the fixture's teardown: there a finding would be an error of the set-up.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    trace = getattr(item, "funcargs", {}).get("floatscope_trace")
    if trace is None and item.get_closest_marker("floatscope") is None:
        return (yield)
    failing, allowed, options = _settings(item)
    trace = trace or floatscope.trace(**options)
    try:
        with trace:
            yield
    except Exception:  # The findings may explain it.
        item.add_report_section("call", "floatscope", repr(trace))
        raise
    if any(each.severity in failing and each.kind not in allowed for each in trace.findings):
        pytest.fail(repr(trace), pytrace=False)
    if not trace.complete:
        pytest.fail(f"floatscope could not judge this test\n{trace!r}", pytrace=False)
