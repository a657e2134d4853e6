"""An editor, as far as the tests need one, on pytest-lsp's client."""

import asyncio
import contextlib
import io
from concurrent.futures import Future
from pathlib import Path

import psutil
from conftest import BIN, clean_environment
from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

#: Only so that a hang fails.
PATIENCE_SECONDS = 120
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10_000, 0))
SUMMING = """\
import torch

model, total = torch.nn.Linear(4, 1), 0.0
for x in torch.randn(20, 4):
    loss = model(x).sum()
    loss.backward()
    total += loss
"""
CURED = SUMMING.replace("+= loss", "+= loss.detach()")


@contextlib.asynccontextmanager
async def started(*flags, folders=(), encoding="utf-16", settings=None, **environment):
    command = [str(word) for word in (BIN / "leaklint", "--server", *flags)]
    client = await ClientServerConfig(command, server_env=clean_environment(**environment)).start()
    # lsprotocol would take each action that has a command for a bare command.
    converter = client.protocol._converter
    converter.register_structure_hook(
        types.Command | types.CodeAction,
        lambda data, _: converter.structure(data, types.CodeAction),
    )
    capabilities = client_capabilities("visual-studio-code")
    capabilities.general.position_encodings = [encoding]
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    named = [types.WorkspaceFolder(folder.as_uri(), folder.name) for folder in folders]
    parameters = types.InitializeParams(
        capabilities, workspace_folders=named, initialization_options=settings
    )
    try:
        yield Editor(
            client,
            await asyncio.wait_for(client.initialize_session(parameters), PATIENCE_SECONDS),
            encoding,
        )
    finally:
        await client.shutdown_session()
        await client.stop()


class Editor:
    def __init__(self, client, greeting, encoding):
        self.client, self.capabilities = client, greeting.capabilities
        self.server = psutil.Process(client._server.pid)
        self.texts, self._versions, self._notebook_of = {}, {}, {}
        self._codec, self._unit = {
            "utf-8": ("utf-8", 1),
            "utf-16": ("utf-16-le", 2),
            "utf-32": ("utf-32-le", 4),
        }[encoding]

    def open(self, file, text=None, language="python"):
        uri = file.as_uri() if isinstance(file, Path) else file
        item = self._item(uri, file.read_bytes().decode() if text is None else text, language)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def close(self, uri):
        del self.texts[uri]
        document = types.TextDocumentIdentifier(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(document))

    def close_all(self):
        for uri in self.texts.keys() - self._notebook_of.keys():
            self.close(uri)
        for notebook in set(self._notebook_of.values()):
            cells = [
                types.TextDocumentIdentifier(c)
                for c, n in self._notebook_of.items()
                if n == notebook
            ]
            named = types.NotebookDocumentIdentifier(notebook)
            self.client.notebook_document_did_close(
                types.DidCloseNotebookDocumentParams(named, cells)
            )
        self.texts, self._notebook_of = {}, {}

    def open_notebook(self, file, *sources):
        """Gives the cells' addresses. A source that starts with `## ` is Markdown."""
        notebook, cells, items = file.as_uri(), [], []
        for number, source in enumerate(sources):
            uri, is_prose = f"vscode-notebook-cell:{file}#cell{number}", source.startswith("## ")
            kind = types.NotebookCellKind.Markup if is_prose else types.NotebookCellKind.Code
            cells.append(types.NotebookCell(kind, uri))
            items.append(self._item(uri, source, "markdown" if is_prose else "python"))
            self._notebook_of[uri] = notebook
        document = types.NotebookDocument(notebook, "jupyter-notebook", 1, cells)
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(document, items))
        return [cell.document for cell in cells]

    def delete_cell(self, uri, index):
        array, closed = types.NotebookCellArrayChange(index, 1), [types.TextDocumentIdentifier(uri)]
        structure = types.NotebookDocumentCellChangeStructure(array, did_close=closed)
        del self.texts[uri]
        self._change_cells(self._notebook_of.pop(uri), structure=structure)

    def type(self, uri, old, new):
        """Replace the first `old`, and send only that."""
        start = self.texts[uri].index(old)
        ends = (self._position(self.texts[uri][:end]) for end in (start, start + len(old)))
        self._edit(uri, types.TextEdit(types.Range(*ends), new))

    def apply(self, action):
        for change in action.edit.document_changes:
            assert change.text_document.version == self._versions[change.text_document.uri]
            for edit in reversed(change.edits):
                self._edit(change.text_document.uri, edit)

    async def choose(self, uri, title):
        (action,) = (a for a in await self.actions(uri) if a.title.startswith(title))
        if action.edit:
            self.apply(action)
            return
        command = types.ExecuteCommandParams(action.command.command, action.command.arguments)
        await self.client.workspace_execute_command_async(command)

    async def actions(self, uri, place=EVERYWHERE, **context):
        document, context = (
            types.TextDocumentIdentifier(uri),
            types.CodeActionContext([], **context),
        )
        asked = self.client.text_document_code_action_async(
            types.CodeActionParams(document, place, context)
        )
        return list(await asyncio.wait_for(asked, PATIENCE_SECONDS))

    async def diagnostics(self, uri):
        """For the present text: the server answers a request only when it has published them."""
        await self.actions(uri, only=["refactor"])
        return list(self.client.diagnostics[uri])

    async def codes(self, uri):
        return [diagnostic.code for diagnostic in await self.diagnostics(uri)]

    async def until(self, method, condition):
        while not condition():
            await asyncio.wait_for(self.client.wait_for_notification(method), PATIENCE_SECONDS)

    async def until_codes(self, uri, codes):
        """With no word to the server."""
        await self.until(
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS,
            lambda: [diagnostic.code for diagnostic in self.client.diagnostics[uri]] == codes,
        )

    async def until_told(self, words):
        messages = self.client.messages
        await self.until(
            types.WINDOW_SHOW_MESSAGE, lambda: any(words in m.message for m in messages)
        )
        messages.clear()

    def send_as_it_is(self, method, parameters):
        protocol, answer = self.client.protocol, Future()
        protocol._request_futures[method] = answer
        protocol._send_data(
            {"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}
        )
        return asyncio.wait_for(asyncio.wrap_future(answer), PATIENCE_SECONDS)

    def configure(self, **settings):
        change = types.DidChangeConfigurationParams({"leaklint": settings})
        self.client.workspace_did_change_configuration(change)

    def text_at(self, uri, place):
        text = self.texts[uri]
        return text[self._offset(text, place.start) : self._offset(text, place.end)]

    def _item(self, uri, text, language):
        self.texts[uri], self._versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)

    def _edit(self, uri, edit):
        text = self.texts[uri]
        start, end = (self._offset(text, end) for end in (edit.range.start, edit.range.end))
        self.texts[uri] = text[:start] + edit.new_text + text[end:]
        self._versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(uri=uri, version=self._versions[uri])
        changes = [types.TextDocumentContentChangePartial(edit.range, edit.new_text)]
        if uri in self._notebook_of:
            content = types.NotebookDocumentCellContentChanges(document, changes)
            self._change_cells(self._notebook_of[uri], text_content=[content])
        else:
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(document, changes)
            )

    def _change_cells(self, notebook, **changes):
        named = types.VersionedNotebookDocumentIdentifier(uri=notebook, version=2)
        event = types.NotebookDocumentChangeEvent(
            cells=types.NotebookDocumentCellChanges(**changes)
        )
        self.client.notebook_document_did_change(
            types.DidChangeNotebookDocumentParams(named, event)
        )

    def _position(self, before):
        *above, last = io.StringIO(before + "|", newline="").readlines()
        return types.Position(len(above), len(last[:-1].encode(self._codec)) // self._unit)

    def _offset(self, text, position):
        lines = [*io.StringIO(text, newline="").readlines(), ""]
        start = lines[position.line].encode(self._codec)[: position.character * self._unit]
        return len("".join(lines[: position.line]) + start.decode(self._codec))
