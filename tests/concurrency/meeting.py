"""Run something in another thread while a trace is half way through its function."""

import threading

PATIENCE = 60  # seconds, after which a wait is taken for a deadlock


class Meeting(threading.Thread):
    """Inside this block, the first `meeting.pause()` waits while another thread runs `action`.

    The function reaches only the two events, so the trace guards nothing that `action` uses.
    """

    def __init__(self, action):
        super().__init__(daemon=True)
        self.action, self.inside, self.done = action, threading.Event(), threading.Event()

    def run(self):
        self.inside.wait(PATIENCE)
        try:
            self.result = self.action()
        finally:
            self.done.set()

    def pause(self):
        self.inside.set()
        self.done.wait(PATIENCE)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, kind, error, traceback):
        assert error or hasattr(self, "result"), "the other thread did not finish"
