"""Headless Chromium, driven through its DevTools pipe, in a namespace with no network."""

import base64
import fcntl
import json
import os
import select
import tempfile

from harness import TIMEOUT, Process, wait_until


class Browser:
    def __init__(self):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        (its_input, self._commands), (self._answers, its_output) = os.pipe(), os.pipe()
        # Chromium wants them as descriptors 3 and 4, so neither may be one of those already.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 5) for end in (its_input, its_output)]
        self._process = Process(
            ["unshare", "--map-root-user", "--net",
             "bash", "-c", f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}', "bash",
             "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
             "--hide-scrollbars", "--remote-debugging-pipe",
             f"--user-data-dir={self._profile.name}"], pass_fds=ends)
        for end in its_input, its_output, *ends:
            os.close(end)
        self._unread, self._number, self._session = b"", 0, {}
        self.requests = []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        self._call("Network.enable")

    def close(self):
        os.close(self._commands)  # It ends when the pipe does.
        try:
            self._process.wait()
        finally:
            self._process.kill()
            os.close(self._answers)
            self._profile.cleanup()

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._answers], [], [], TIMEOUT)[0], self._process.stderr
            chunk = os.read(self._answers, 1 << 20)
            assert chunk, self._process.stderr
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _call(self, method, **params):
        self._number += 1
        command = {"id": self._number, "method": method, "params": params} | self._session
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != self._number:
            if message.get("method") == "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1400, height=900):
        """`requests` then has every address that the page asked for."""
        self.requests.clear()
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                   deviceScaleFactor=1, mobile=False)
        self._call("Page.navigate", url=path.as_uri())
        wait_until(lambda: self.evaluate("[location.href, document.readyState]")
                   == [path.as_uri(), "complete"], "the page")

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element `e` that matches."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))
