"""The `web` sink on a free port, behind the real pipeline."""

import json

from jobbus.plugin import Address
from jobbus_plugins.sinks.web import WebSink
from tests.support.daemon import fetch
from tests.support.live_jobs import LiveJobsRig
from tests.support.rig import PluginBench


class WebRig(LiveJobsRig):
    def __init__(self, folder, config="", **settings):
        self.sink = PluginBench(WebSink, **{"listen": Address("127.0.0.1", 0)} | settings)
        self.url = self.sink.plugin.url
        super().__init__(folder, config, self.sink.plugin.live)

    def get(self, path, headers=None):
        """Return what the API answers, or the status and text of its refusal."""
        status, _, body = fetch(f"{self.url}/api/v1/{path}", headers)
        return json.loads(body) if status == 200 else (status, body.decode().strip())

    def close(self):
        self.sink.close()
        super().close()
