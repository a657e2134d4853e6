"""Time the language server, from an edit of a 500-line file to its diagnostics.

The files are the five nearest to 500 lines that import torch. Each is given a leak, so that a finding has
to be placed too. `speed.py` prints the result.
"""

import argparse
import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient
from score import unpacked

LINES, FILES, EDITS_A_FILE, IMPORTS = 500, 5, 9, 9
LEAK = """

class Leaking{number}(torch.nn.Module):
    everyone = []

    def __init__(self):
        super().__init__()
        Leaking{number}.everyone.append(self)
"""


def latency_and_import(tree: Path) -> tuple[float, float]:
    """The medians, for a package that is not installed: the server leaves those alone."""
    edits = asyncio.run(edit_seconds(tree))
    return statistics.median(edits), statistics.median(import_seconds() for _ in range(IMPORTS))


def import_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import libcst"], check=True)
    return time.perf_counter() - started


def chosen_files(tree: Path) -> list[Path]:
    contents = {file: file.read_bytes() for file in sorted(tree.rglob("*.py"))}
    files = [file for file, data in contents.items() if b"\nimport torch\n" in data]
    return sorted(files, key=lambda file: abs(contents[file].count(b"\n") - LINES))[:FILES]


async def edit_seconds(tree: Path) -> list[float]:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: published.put_nowait(p))
    with tempfile.TemporaryDirectory() as cache:
        flags = ["--server", "--isolated", "--cache-dir", cache]
        await client.start_io(sys.executable, "-m", "leaklint", *flags)
        capabilities = types.ClientCapabilities()
        await client.initialize_async(types.InitializeParams(capabilities, root_uri=tree.as_uri()))
        client.initialized(types.InitializedParams())
        seconds = [s for file in chosen_files(tree) for s in await edited(client, published, file)]
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()
    return seconds


async def edited(client: LanguageClient, published: asyncio.Queue, file: Path) -> list[float]:
    """The file stays open, as it would in an editor."""
    uri, text, seconds = file.as_uri(), file.read_text(encoding="utf-8"), []

    async def codes(version: int) -> list[str]:
        while (params := await published.get()).uri != uri or params.version != version:
            pass
        return [diagnostic.code for diagnostic in params.diagnostics]

    item = types.TextDocumentItem(uri, "python", 0, text + LEAK.format(number=0))
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await codes(0)
    for version in range(1, EDITS_A_FILE + 1):
        change = types.TextDocumentContentChangeWholeDocument(text + LEAK.format(number=version))
        document = types.VersionedTextDocumentIdentifier(uri=uri, version=version)
        started = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        found = await codes(version)
        seconds.append(time.perf_counter() - started)
        assert "LK101" in found, f"the leak in {file} was not found"
    return seconds
