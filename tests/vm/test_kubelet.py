"""The shipped image and agent under a real kubelet. The control plane and the hub are outside."""

# ruff: noqa: F811 - fixtures are imported

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.live.conftest import _private_network  # noqa: F401
from tests.live.kube import BIN, JOBS, PODS
from tests.live.sandbox import LAB
from tests.live.test_manifests import AGENT, CHECKOUT, kube, secret  # noqa: F401
from tests.live.test_web import card, visit  # noqa: F401
from tests.support.waiting import eventually
from tests.vm.guest import booted

MIB = 1 << 20
HOST = "192.0.2.2"
IMAGE = "registry.example/jobbus:0.1.0"
WORK = """
held = bytearray(b"x") * (60 << 20)
while True:
    sum(range(100_000))
"""
HUB = """
node: hub
collectors: {{kubernetes_jobs: {{kubeconfig: {kubeconfig}, interval: 2s, ttl: 5m}}}}
bus: {{listen: "tcp://127.0.0.1:9781", key_file: hub.key, allow_file: allowed}}
sinks: {{prometheus: {{}}, web: {{}}}}
"""
SCRIPT = """
nic=$(ls /sys/class/net | grep -m1 ^e)
ip link set "$nic" up; ip address add 192.0.2.15/24 dev "$nic"
touch /etc/resolv.conf
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
# Pods use the node's network, but a node is not ready until it has one for them.
mkdir -p /etc/cni/net.d
echo '{"cniVersion": "1.0.0", "name": "lo", "plugins": [{"type": "loopback"}]}' \\
  >/etc/cni/net.d/lo.conflist
systemctl restart containerd
for image in /lab/*.tar; do ctr -n k8s.io images import "$image"; done

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
enableServer: false
makeIPTablesUtilChains: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
chmod +x /lab/kubelet
/lab/kubelet --config kubelet.yaml --kubeconfig /lab/kubeconfig --node-ip 192.0.2.15 2>log &
while sleep 2; do grep -sH usage_usec /sys/fs/cgroup/kubepods.slice/{,*/}*-pod*/cpu.stat; done
"""


@pytest.fixture
def images(tmp_path):
    """The Containerfile as it is, on a base of Debian's Python and a folder of wheels."""
    environment = os.environ | {"STORAGE_DRIVER": "vfs", "BUILDAH_ISOLATION": "chroot"}
    limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]

    def buildah(*arguments):
        command = ["buildah", f"--root={tmp_path}/images", f"--runroot={tmp_path}/run", *arguments]
        return subprocess.check_output(command, env=environment, cwd=CHECKOUT, text=True).strip()

    def from_files(name, source, target, *settings):
        buildah("add", "--quiet", container := buildah("from", "scratch"), source, target)
        buildah("config", *settings, container)
        buildah("commit", "--quiet", "--rm", container, name)

    def archive(name):
        buildah("push", "--quiet", name, f"docker-archive:{tmp_path}/image.tar:{name}")
        data = (tmp_path / "image.tar").read_bytes()
        (tmp_path / "image.tar").unlink()
        return data

    variables = ["PATH=/usr/local/bin:/usr/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    from_files("localhost/base", LAB / "image-base", "/", *(f"--env={it}" for it in variables))
    sleep = json.dumps(["/busybox", "sleep", "9999"])
    from_files("localhost/pause:lab", "/bin/busybox", "/busybox", f"--entrypoint={sleep}")
    buildah(
        *("build", *limits, "--pull=never", "--network=host", "--from=localhost/base"),
        *("--file=configs/kubernetes/Containerfile", f"--tag={IMAGE}", "."),
    )
    return {"jobbus.tar": archive(IMAGE), "pause.tar": archive("localhost/pause:lab")}


def test_a_jobs_pod_shows_its_cpu_and_memory_on_the_page(
    images,
    kube,
    start_daemon,
    visit,
    tmp_path,
    cleanup,
):
    kube.start_controllers("daemonset")
    aliases = [{"ip": HOST, "hostnames": ["jobbus-bus"]}]  # there is no DNS, and no Service proxy
    kube.call(
        "PATCH",
        AGENT,
        {"spec": {"template": {"spec": {"hostNetwork": True, "hostAliases": aliases}}}},
    )
    for name, text in secret(kube, "jobbus-hub").items():
        (tmp_path / name).touch(0o600)
        (tmp_path / name).write_text(text)
    hub = start_daemon(HUB.format(kubeconfig=kube.kubeconfig("admin", "admin")))
    resources = {"requests": {"cpu": "250m"}, "limits": {"cpu": "250m", "memory": "200Mi"}}
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["python3", "-c", WORK],
        "resources": resources,
    }
    pod = {"hostNetwork": True, "restartPolicy": "Never", "containers": [container]}
    pod["tolerations"] = [{"operator": "Exists"}]  # no node controller lifts a new node's taint
    kube.call(
        "POST",
        JOBS.format("ml"),
        {"metadata": {"name": "train"}, "spec": {"template": {"spec": pod}}},
    )

    inside = {"server": f"https://{HOST}:6443", "tls-server-name": "kubernetes.test"}
    files = {"kubelet": BIN / "kubelet", "ca.pem": kube.ca_file}
    files["kubeconfig"] = kube.kubeconfig("kubelet", "admin", **inside)
    given = images | {name: path.read_bytes() for name, path in files.items()}
    (guest := tmp_path / "guest").mkdir()
    cleanup.enter_context(booted(guest, SCRIPT, given, network=True))

    job = {"scheduler": "kubernetes_jobs", "job_id": "ml/train", "node": "vm"}
    page = hub.wait_for(
        lambda it: (it.value("jobbus_job_memory_unreclaimable_bytes", **job) or 0) > 60 * MIB, 600
    )
    assert page.value("jobbus_job_memory_unreclaimable_bytes", **job) < 80 * MIB
    assert page.value("jobbus_job_memory_limit_bytes", **job) == 200 * MIB
    (its_pod,) = kube.call("GET", PODS.format("ml"))["items"]
    of_its_cgroup = its_pod["metadata"]["uid"].replace("-", "_") + r".*usage_usec (\d+)\n"

    def agrees_with_the_kernel():
        by_the_kernel = int(re.findall(of_its_cgroup, (guest / "output").read_text())[-1]) / 1e6
        ours = hub.scrape().value("jobbus_job_cpu_seconds_total", **job)
        assert ours == pytest.approx(by_the_kernel, rel=0.1)

    eventually(agrees_with_the_kernel, 120)
    browser = visit("http://127.0.0.1:9782/")
    at_its_quota = re.compile(r"(9\d|10\d)%")
    row = browser.locator("tbody tr", has_text="train")
    expect(row).to_contain_text(at_its_quota, timeout=90_000)
    browser.get_by_role("link", name="train").click()
    expect(card(browser, "Nodes")).to_contain_text(re.compile(r"s[67]\d MiB of 200 MiB"))
