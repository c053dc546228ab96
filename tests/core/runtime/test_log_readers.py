import threading

from jobbus.config import load_config
from jobbus.plugin import Collector, LogReader
from jobbus.runtime.daemon import Daemon
from tests.support.rig import registry_with
from tests.support.waiting import eventually


class Silent(LogReader):
    def streams(self, job):
        return ()


def test_a_reader_is_found_by_its_collectors_name_until_that_closes(tmp_path):
    reader, found, contexts = Silent(), threading.Event(), []

    class Offering(Collector):
        def open(self):
            self.context.offer_logs(reader)

        def collect(self):
            found.wait(5)
            return ()

    class Finding(Collector):
        def collect(self):
            contexts.append(self.context)
            eventually(lambda: self.context.log_reader("second") is reader)
            assert self.context.log_reader("finding") is None
            found.set()
            return ()

    registry = registry_with({"offering": Offering, "finding": Finding})
    path = tmp_path / "jobbus.yaml"
    path.write_text("collectors: {second: {type: offering}, finding: {}}")
    assert not Daemon(load_config(path, registry), registry).run_once(send=False).failures
    assert contexts[0].log_reader("second") is None
