"""The baseline: a Slurm exporter as one would first write it. Prints its port, then serves."""

import json
import subprocess
import threading

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

LABELS = (
    *("account", "job_id", "name", "cpus", "memory", "state", "nodes", "partition"),
    *("group_id", "group_name", "user_id", "user_name"),
)


class Jobs:
    def collect(self):
        output = subprocess.run(["squeue", "--json"], capture_output=True, check=True).stdout
        family = GaugeMetricFamily("slurm_jobs", "Each job of the queue.", labels=LABELS)
        for job in json.loads(output)["jobs"]:
            values = (
                *(job["account"], job["job_id"], job["name"], job["cpus"]["number"]),
                *(job["memory_per_node"]["number"], job["job_state"][0], job["nodes"]),
                *(job["partition"], job["group_id"], job["group_name"]),
                *(job["user_id"], job["user_name"]),
            )
            family.add_metric([str(value) for value in values], 1)
        yield family


if __name__ == "__main__":
    registry = CollectorRegistry()
    registry.register(Jobs())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    print(server.server_port, flush=True)
    threading.Event().wait()
