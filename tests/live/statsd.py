"""Real StatsD servers, and what they hold. Start them only in a private network."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import eventually

SERVERS = Path(os.environ.get("JOBBUS_LAB", "/var/tmp/jobbus-lab"), "statsd")
PORT, CONSOLE_PORT = 8125, 8126


class _Server:
    def _start(self, command, folder, greeting):
        self._log = folder / "server.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)

        def greeted():
            assert greeting in self._log.read_text()

        try:
            eventually(greeted)
        except BaseException:
            self.close()
            raise

    def close(self):
        self._process.kill()
        self._process.wait()


class Etsy(_Server):
    """npm's `statsd`, with its defaults but for `settings`. Each flush clears its counters."""

    def __init__(self, folder, scheme="udp", **settings):
        listener = {"server": "./servers/udp" if scheme == "udp" else "./servers/tcp"}
        if scheme == "unix":
            (folder / "statsd.sock").unlink(missing_ok=True)
            listener["socket"] = "statsd.sock"
        self.address = "unix://statsd.sock" if scheme == "unix" else f"{scheme}://127.0.0.1:{PORT}"
        addresses = {"address": "127.0.0.1", "mgmt_address": "127.0.0.1"}
        (folder / "statsd.json").write_text(json.dumps(listener | addresses | settings))
        program = SERVERS / "node_modules" / "statsd" / "stats.js"
        self._start(["node", program, folder / "statsd.json"], folder, "server is up")
        eventually(self.gauges)

    def gauges(self):
        return self._ask("gauges")

    def values(self):
        counters = self._ask("counters")
        assert counters["statsd.bad_lines_seen"] == 0, self._log.read_text()
        held = self.gauges() | counters
        return {key: value for key, value in held.items() if not key.startswith("statsd.")}

    def _ask(self, command):
        with socket.create_connection(("127.0.0.1", CONSOLE_PORT), timeout=30) as console:
            console.sendall(f"{command}\n".encode())
            with console.makefile() as answer:
                text = "".join(iter(lambda: answer.readline() or "END\n", "END\n"))
        return {key: float(it) for key, it in re.findall(r"([\w.;=-]+)'?: ([-+.\de]+)", text)}


class Collectd(_Server):
    """Debian's collectd. It knows no tags, and rounds counters to whole numbers."""

    address = f"udp://127.0.0.1:{PORT}"

    def __init__(self, folder, interval=0.2):
        root = SERVERS / "collectd" / "usr"
        (folder / "collectd.conf").write_text(
            f'Hostname "lab"\nInterval {interval}\nBaseDir "{folder}"\n'
            f'PluginDir "{root}/lib/collectd"\nTypesDB "{root}/share/collectd/types.db"\n'
            'LoadPlugin csv\n<Plugin csv>\nDataDir "stderr"\n</Plugin>\n'
            f'LoadPlugin statsd\n<Plugin statsd>\nHost "127.0.0.1"\nPort "{PORT}"\n</Plugin>\n'
        )
        command = [root / "sbin" / "collectd", "-f", "-C", folder / "collectd.conf"]
        self._start(command, folder, "Listening on")

    def values(self):
        written = re.findall(r"lab/statsd/\w+-(\S+) \S+ [\d.]+:(\S+)\n", self._log.read_text())
        return {key: float(value) for key, value in written}
