from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

from jobbus.config import Entry
from jobbus.plugin import PluginError, Sink, SinkSettings
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.runners import sink
from jobbus.runtime.runners.sink_pool import SinkPool
from jobbus.transport.local import LocalBus


def test_a_failing_sink_is_called_less_and_less_often_and_once_more_at_the_end(rig, monkeypatch):
    clock, calls, unpack = [0.0], [], sink.SinkRunner._unpack

    class Failing(Sink):
        def write(self, batch):
            calls.append(batch.time)
            if not 200 <= batch.time < 250:
                raise PluginError("down")

    def unpack_at_its_time(runner, parcel):
        clock[0] = parcel.time
        unpack(runner, parcel)

    monkeypatch.setattr(sink, "time", SimpleNamespace(monotonic=lambda: clock[0]), raising=False)
    monkeypatch.setattr(sink.SinkRunner, "_unpack", unpack_at_its_time)
    with (
        closing(LocalBus()) as bus,
        closing(SinkPool(bus, rig.journal, rig.codec, rig.monitor)) as sinks,
    ):
        sinks.add(Entry("failing", Failing, SinkSettings()))
        for second in range(261):
            sinks.offer(TickOutput(time=second), ready=True, last=second == 260, wait=True)
        sinks.join()
    gaps = [later - earlier for earlier, later in pairwise(calls)]
    assert gaps == [1, 1, 2, 4, 8, 16, 32, 60, 60, 60, *[1] * 8, 2, 4, 2]
