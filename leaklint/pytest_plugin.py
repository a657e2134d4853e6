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
        f"{_MARKER}(turns=12, allow_cycles=False): run the test repeatedly, and fail if tensors pile up",
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, None, None]:
    marker, test = pyfuncitem.get_closest_marker(_MARKER), pyfuncitem.obj
    is_async = inspect.iscoroutinefunction(test)
    if marker is None and (is_async or not pyfuncitem.config.getoption("--leaklint")):
        yield
        return

    @functools.wraps(test)
    def repeated(**fixtures: Any) -> None:
        __tracebackhide__ = True
        from leaklint.testing import assert_no_leak

        if is_async:
            pytest.fail(
                f"{_MARKER} cannot repeat an async test: call leaklint.assert_no_leak in it"
            )
        assert_no_leak(functools.partial(test, **fixtures), **(marker.kwargs if marker else {}))

    pyfuncitem.obj = repeated
    yield
    pyfuncitem.obj = test
