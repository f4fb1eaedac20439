"""Drive a headless Chromium over a pipe, with its DevTools protocol."""

import contextlib
import itertools
import json
import os
import select
import shutil
import subprocess

EXECUTABLE = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
).split()


class Tab:
    def __init__(self, process):
        self._process, self._ids, self._unread, self._session = process, itertools.count(1), b"", {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        self.send("Page.enable")

    def send(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        return self._await("id", request["id"])["result"]

    def _await(self, key, value):
        while True:
            while b"\0" not in self._unread:
                assert select.select([self._process.stdout], [], [], 120)[0], "The browser hangs"
                more = self._process.stdout.read(1 << 20)
                assert more, "The browser has ended"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            if (message := json.loads(text)).get(key) == value:
                return message

    def open(self, path, width=1400, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.send("Page.navigate", url=path.as_uri())
        self._await("method", "Page.loadEventFired")

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=features)

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map(one => one.textContent.trim())")

    def point_at(self, selector, text, *, click=False):
        found = f"{_all(selector)}.find(one => one.textContent.includes({json.dumps(text)}))"
        box = self.evaluate(f"{found}.getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **where)
        for kind in ("mousePressed", "mouseReleased") if click else ():
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"


@contextlib.contextmanager
def browser(profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium wants the two ends of the pipe as descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", EXECUTABLE]
    command += [*_FLAGS, *as_root, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
