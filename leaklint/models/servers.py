"""How FastAPI, Flask and Gradio are given the functions that they call for every request."""

from __future__ import annotations

from leaklint.models import words

#: Methods that make a decorator, given a path.
ROUTES = words("api_route delete get patch post put route websocket websocket_route")
GRADIO = "gradio"
#: Its classes and events, whose first argument is `fn`.
LISTENERS = words(
    """ChatInterface Interface change click input load release retry select stop_recording stream
    submit success then tick upload"""
)
