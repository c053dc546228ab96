from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

from jobbus.config import Entry
from jobbus.plugin import Batch, PluginError, Sink, SinkSettings
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.runners import sink
from jobbus.runtime.runners.sink import SinkPool


def test_a_failing_sink_is_called_less_and_less_often_and_once_more_at_the_end(rig, monkeypatch):
    calls = []

    class Failing(Sink):
        def write(self, batch):
            calls.append(batch.time)
            if not 200 <= batch.time < 250:
                raise PluginError("down")

    with closing(SinkPool(rig.services)) as sinks:
        runner = sinks.add(Entry("failing", Failing, SinkSettings()))
        # The clock reads the time of the write under way, or else of the tick on offer.
        attempt, writing = runner._attempt, []

        def timed_attempt(action):
            writing[:] = [it.time for it in action.args if isinstance(it, Batch)]
            error = attempt(action)
            writing.clear()
            return error

        runner.await_opening()
        runner._attempt = timed_attempt
        clock = SimpleNamespace(monotonic=lambda: writing[0] if writing else runner._latest.time)
        monkeypatch.setattr(sink, "time", clock)
        for second in range(261):
            sinks.offer(TickOutput(time=second), ready=True, last=second == 260, wait=True)
        sinks.join()
    gaps = [later - earlier for earlier, later in pairwise(calls)]
    assert gaps == [1, 1, 2, 4, 8, 16, 32, 60, 60, 60, *[1] * 8, 2, 4, 2]
