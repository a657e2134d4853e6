"""Prints what has grown in a language server over many edits, by `leaklint.growth`.

    many_edits.py COUNT

The server is in this process, on a pair of pipes.
"""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path

import leaklint
from leaklint.cli.options import parse_options
from leaklint.server.language_server import Server

WARM_UP, EDITS = 12, int(sys.argv[1])
CALLEE = "def step(model, x{number}):\n    return model(x{number}).sum(){ending}\n"
#: Leaking, cured, and half typed.
ENDINGS = ("", ".detach()", ".detach(")
CALLER = """\
import torch
from steps import step

model, total = torch.nn.Linear(4, 1), 0.0
for x in torch.randn(20, 4):
    total += step(model, x)
print(total)
"""


def pipe():
    return [os.fdopen(end, mode) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)]


def send(method, params, **fields):
    body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
    to_server.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    to_server.flush()


def ask(method, params):
    send(method, params, id=1)
    while True:
        length = int(next(from_server).split(b":")[1])
        while next(from_server).strip():
            pass
        if "id" in (message := json.loads(from_server.read(length))):
            return message["result"]


def edit(number):
    """Gives the caller's code actions."""
    text = CALLEE.format(number=number, ending=ENDINGS[number % len(ENDINGS)])
    document = {"uri": callee, "version": number + 1}
    send("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
    line = {end: {"line": 5, "character": 0} for end in ("start", "end")}
    context = {"diagnostics": [], "only": ["quickfix"]}
    return ask(
        "textDocument/codeAction",
        {"textDocument": {"uri": caller}, "range": line, "context": context},
    )


(server_input, to_server), (from_server, server_output) = pipe(), pipe()
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
(folder / "steps.py").touch()
(folder / "train.py").write_text(CALLER)
server = Server(parse_options(["--server"]), folder)
server._max_workers = 1  # or pygls adds a reader to its bounded pool at some chance moment
threading.Thread(target=server.start_io, args=(server_input, server_output)).start()
with scratch, to_server:
    ask("initialize", {"capabilities": {}})
    send("initialized", {})
    callee, caller = ((folder / name).as_uri() for name in ("steps.py", "train.py"))
    for uri, text in ((callee, ""), (caller, CALLER)):
        item = {"uri": uri, "languageId": "python", "version": 0, "text": text}
        send("textDocument/didOpen", {"textDocument": item})
    assert [bool(edit(number)) for number in range(WARM_UP)][:3] == [True, False, False]
    with leaklint.growth() as grown:
        # It ends on the kind of edit that the warm-up ended on, so that the same modules are loaded.
        for number in range(WARM_UP, WARM_UP + EDITS + -EDITS % len(ENDINGS)):
            edit(number)
    print(grown)
