import time


def eventually(check, timeout=30.0):
    """Call `check` until it raises no AssertionError or OSError and does not return False."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result is not False, "the condition did not come to hold"
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            return result
