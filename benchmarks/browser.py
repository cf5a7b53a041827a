"""Real Chromium, on a folder that is served on loopback. The tests use this too."""

import contextlib
import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright


def chromium_path():
    """Set CHROMIUM to choose another browser than the one on the PATH."""
    names = ("chromium", "chromium-browser", "google-chrome")
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium_path()) as browser:
        yield browser


@contextlib.contextmanager
def served(folder):
    """Yields the folder's address, and the list of the paths that are asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *message):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
