"""A real server in a process of its own, on loopback. The tests use this too."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx

ADMIN, APP = "an-admin-key-for-tests", "an-application-key-for-tests"
KEYS = {"DRIFTREC_ADMIN_KEY": ADMIN, "DRIFTREC_APP_KEY": APP}


NETWORK, SET_FLAGS, UP = 0x40000000, 0x8914, 1  # Linux's CLONE_NEWNET, SIOCSIFFLAGS and IFF_UP


@contextlib.contextmanager
def loopback_only():
    """Puts this thread, and whatever it starts, in a network of its own. Raises PermissionError unless it is root's."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        yield
        return
    system = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        if system.unshare(NETWORK):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
            yield
        finally:
            system.setns(before.fileno(), NETWORK)


def until(condition, seconds=60):
    """Its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, folder, *arguments, config=None, keys=KEYS):
        self.folder, self.keys, self.lines = folder, keys, []
        self.line = [
            sys.executable,
            "-m",
            "driftrec",
            "serve",
            "--data",
            str(folder),
            "--port",
            "0",
            *map(str, arguments),
        ]
        if config:
            folder.with_suffix(".toml").write_text(config)
            self.line += ["--config", str(folder.with_suffix(".toml"))]

    def start(self):
        environment = {name: value for name, value in os.environ.items() if name not in KEYS} | self.keys
        self.process = subprocess.Popen(self.line, stderr=subprocess.PIPE, text=True, env=environment)
        for line in self.process.stderr:
            self.lines.append(line)
            if found := re.search(r"Serving .* on (http://[^ ,]+)", line):
                break
        else:
            self.process.communicate()
            raise RuntimeError("".join(self.lines))
        self.url = found[1]
        self.listener = threading.Thread(target=self.lines.extend, args=[self.process.stderr])
        self.listener.start()
        self.http = httpx.Client(
            base_url=self.url, headers={"authorization": f"Bearer {ADMIN}"}, timeout=300, verify=False
        )
        return self

    def stop(self, kill=False):
        if self.process.poll() is None:
            self.process.kill() if kill else self.process.terminate()
        self.process.wait()
        self.listener.join()
        self.process.stderr.close()
        self.http.close()
        return self.process.returncode

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        ended = self.process.poll()
        self.stop(kill=True)
        if ended:  # pytest shows this beside a failure.
            print(f"The server had ended with {ended}:\n", *self.lines, sep="", file=sys.stderr)

    def call(self, method, path, body=None, **query):
        response = self.http.request(method, path, json=body, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, events):
        return self.call("POST", "/v1/events", events)

    def stats(self):
        return self.call("GET", "/v1/stats")

    def lists(self, users, **query):
        found = {user: self.call("GET", "/v1/recommendations", user=user, **query)["items"] for user in users}
        return {user: [tuple(each.values()) for each in items] for user, items in found.items()}

    def exported(self, **query):
        return list(map(json.loads, self.http.get("/v1/export", params=query).text.splitlines()))
