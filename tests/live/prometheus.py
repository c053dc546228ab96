import json
from urllib.parse import urlencode, urlsplit

from tests.support.daemon import fetch
from tests.support.waiting import eventually

_ADDRESS = "127.0.0.1:9090"


class Prometheus:
    """Debian's Prometheus, scraping each URL every second."""

    def __init__(self, sandbox, *urls, user="root", **scrape_options):
        targets = [urlsplit(url).netloc for url in urls]
        job = {"job_name": "jobbus", "static_configs": [{"targets": targets}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job | scrape_options]}
        (sandbox.folder / "prometheus.yml").write_text(json.dumps(config))
        sandbox.start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=/var/tmp/prometheus",
            f"--web.listen-address={_ADDRESS}",
            user=user,
        )
        eventually(lambda: self.value("sum(up)") == len(urls), 60)

    def query(self, expression, *labels):
        """Return the values by the given labels: by their tuple, unless there is just one."""
        status, _, body = fetch(
            f"http://{_ADDRESS}/api/v1/query?{urlencode({'query': expression})}"
        )
        assert status == 200, body
        values = {}
        for series in json.loads(body)["data"]["result"]:
            key = tuple(series["metric"].get(label, "") for label in labels)
            assert key not in values
            values[key] = float(series["value"][1])
        return {key[0]: value for key, value in values.items()} if len(labels) == 1 else values

    def value(self, expression):
        return self.query(expression).get(())
