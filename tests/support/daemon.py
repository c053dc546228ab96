"""The real command, in a process of its own."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

from tests.support.samples import Samples
from tests.support.waiting import eventually

JOBBUS = [sys.executable, "-m", "jobbus"]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, headers=None, data=None, method=None, timeout=20):
    """Return the status, headers and body of the answer."""
    request = urllib.request.Request(url, data, headers or {}, method=method)
    try:
        response = _direct.open(request, timeout=timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def run_jobbus(*arguments, **options):
    command = [*JOBBUS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


class RunningDaemon:
    def __init__(self, command, log_path, **options):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stderr=log, **options)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def url(self):
        def announced():
            match = re.search(r"serving (https?://\S+)/metrics", self.log)
            assert match, self.log
            return match[1]

        return eventually(announced)

    def scrape(self):
        return Samples(fetch(f"{self.url}/metrics")[2])

    def wait_for(self, condition, timeout=30):
        """Return the first scrape for which `condition` holds."""

        def scraped():
            samples = self.scrape()
            assert condition(samples), f"{samples.text}\n{self.log}"
            return samples

        return eventually(scraped, timeout)

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def kill(self):
        self.process.kill()
        self.process.wait()
