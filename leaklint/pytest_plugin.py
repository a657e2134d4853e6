"""The `no_leak` marker. Nothing heavy is imported until a test uses it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Generator
from typing import Any

import pytest

_MARKER = "no_leak"


def pytest_addoption(parser: pytest.Parser) -> None:
    text = f"check every test for leaks, as if it were marked {_MARKER}"
    parser.getgroup("leaklint").addoption("--leaklint", action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(turns=12, allow_cycles=False, all_objects=False): run the test repeatedly, "
        "and fail if tensors, or any objects, pile up",
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Not `pytest_pyfunc_call`, which the methods of a `unittest.TestCase` never come to."""
    marker = item.get_closest_marker(_MARKER)
    if not isinstance(item, pytest.Function) or not (marker or item.config.getoption("--leaklint")):
        yield
        return
    test = item.obj
    is_async = inspect.iscoroutinefunction(test)

    @functools.wraps(test)
    def repeated(*args: Any, **fixtures: Any) -> None:
        __tracebackhide__ = True
        from leaklint.runtime.testing import assert_no_leak

        if is_async:
            pytest.fail(
                f"{_MARKER} cannot repeat an async test: call leaklint.assert_no_leak in it"
            )
        step = functools.partial(test, *args, **fixtures)
        assert_no_leak(step, **(marker.kwargs if marker else {}))

    item.obj = repeated if marker or not is_async else test
    yield
    item.obj = test
