"""The table of routes, and the grad mode in which they run, against FastAPI and Flask."""

import asyncio
import inspect
import threading

import pytest
import torch

from leaklint.models import servers

METHODS = servers.ROUTES - {"api_route", "route", "websocket", "websocket_route"}


def grad_mode():
    return {"on": torch.is_grad_enabled()}


async def async_grad_mode():
    return grad_mode()


@pytest.fixture
def fastapi():
    import fastapi

    return fastapi


@pytest.fixture
def flask_app():
    import flask

    return flask.Flask(__name__)


def test_every_decorator_that_takes_a_path_is_a_route(fastapi, flask_app):
    def takes_a_path(method):
        signature = inspect.signature(method)
        is_decorator = "Callable" in str(signature.return_annotation)
        return is_decorator and [*signature.parameters][1:2] in (["path"], ["rule"])

    kinds = (fastapi.FastAPI, fastapi.APIRouter, type(flask_app))
    methods = (pair for kind in kinds for pair in inspect.getmembers(kind, inspect.isfunction))
    found = {name for name, method in methods if name[0] != "_" and takes_a_path(method)}
    assert found - {"head", "options", "trace"} == servers.ROUTES  # those run no model


@pytest.mark.parametrize("method", sorted(METHODS))
def test_a_route_runs_for_every_request(fastapi, flask_app, method):
    from fastapi.testclient import TestClient

    app, served = fastapi.FastAPI(), []

    def handler():
        served.append(method)
        return {}

    for server in (app, flask_app):
        getattr(server, method)("/")(handler)
    for client in (TestClient(app), flask_app.test_client()):
        assert [getattr(client, method)("/").status_code for _ in range(2)] == [200, 200]
    assert len(served) == 4


def test_fastapi_gives_the_main_threads_grad_mode_only_to_async_handlers(fastapi):
    from httpx2 import ASGITransport, AsyncClient

    app = fastapi.FastAPI()
    app.get("/sync")(grad_mode)
    app.get("/async")(async_grad_mode)

    async def ask():  # with the loop in this thread, as Uvicorn has it
        async with AsyncClient(transport=ASGITransport(app), base_url="http://test") as client:
            return [(await client.get(path)).json()["on"] for path in ("/sync", "/async")]

    with torch.set_grad_enabled(False):
        assert asyncio.run(ask()) == [True, False]


def test_flasks_own_server_has_a_thread_for_each_request(flask_app):
    assert 'setdefault("threaded", True)' in inspect.getsource(flask_app.run)
    flask_app.get("/")(grad_mode)
    answers = []
    thread = threading.Thread(target=lambda: answers.append(flask_app.test_client().get("/").json))
    with torch.set_grad_enabled(False):
        thread.start()
        thread.join()
    assert answers == [{"on": True}]
