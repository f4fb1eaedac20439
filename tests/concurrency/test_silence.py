"""A check that drops its own prints and warnings leaves other threads theirs."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

from dy2st.concurrency.silence import silenced


def speak(word):
    print(word)
    warnings.warn(word, stacklevel=1)


def test_only_the_silenced_thread_goes_unheard(capsys, recwarn):
    before = sys.stdout, list(warnings.filters)
    with silenced(), ThreadPoolExecutor(1) as pool:
        speak("own")
        pool.submit(speak, "other").result()
    speak("later")
    assert capsys.readouterr().out.split() == ["other", "later"]
    assert [str(one.message) for one in recwarn] == ["other", "later"]
    assert (sys.stdout, warnings.filters) == before
