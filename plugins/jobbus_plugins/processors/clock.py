"""Noticing steps of the wall clock, which are not time that has passed."""

_LEAST_STEP_SECONDS = 10.0


class ClockSteps:
    """Compares one wall clock with the monotonic one, from reading to reading."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def since_last(self, time: float, uptime: float) -> float:
        """Return how far the wall clock has stepped forward, or 0."""
        before, self._offset = self._offset, time - uptime
        step = 0.0 if before is None else self._offset - before
        return step if abs(step) > _LEAST_STEP_SECONDS else 0.0
