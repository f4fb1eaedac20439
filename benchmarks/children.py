"""Give each measurement a process of its own, which may crash or hang without ending the run."""

import os
import signal

from dy2st.testing.isolation import CrashError, in_child_process


def measured_apart(work, seconds, verbose=False):
    """What `work()` returns. Raises `TimeoutError` after `seconds`, and `CrashError`."""

    def limited():
        if not verbose:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
        signal.alarm(seconds)
        return work()

    try:
        return in_child_process(limited)
    except CrashError as crash:
        if "SIGALRM" in str(crash):
            raise TimeoutError(f"no answer in {seconds} s") from None
        raise


def summary(error):
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:160]}"
