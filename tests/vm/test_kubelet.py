"""A real kubelet, which runs a static pod with containerd, and so needs no API server."""

import json

from tests.live.kube import BIN
from tests.support.samples import Samples
from tests.vm.guest import run_in_guest

UID = "5f1c0e52-9d1b-4c7e-8a55-0123456789ab"
MIB = 1 << 20
WORK = "busybox dd if=/dev/zero of=/dev/shm/held bs=1M count=40; echo ready; busybox sleep 9999"
CONTAINER = {
    "name": "main",
    "image": "localhost/busybox:lab",
    "imagePullPolicy": "Never",
    "command": ["/busybox", "sh", "-c", WORK],
    "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "1", "memory": "200Mi"}},
}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "work", "uid": UID},
    "spec": {"hostNetwork": True, "containers": [CONTAINER]},
}
SCRIPT = r"""
tar -C /usr/bin -cf layer.tar busybox
cat >config.json <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Cmd": ["/busybox", "sleep", "9999"], "Env": ["PATH=/"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
cat >manifest.json <<END
[{"Config": "config.json", "RepoTags": ["localhost/busybox:lab"], "Layers": ["layer.tar"]}]
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:lab"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
systemctl restart containerd
tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import -

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
staticPodPath: /lab/pod.json
enableServer: false
makeIPTablesUtilChains: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
ip addr add 192.0.2.15/32 dev lo
touch /etc/resolv.conf
chmod +x /lab/kubelet
/lab/kubelet --config kubelet.yaml --node-ip 192.0.2.15 2>kubelet.log &
timeout 150 sh -c 'until grep -qrs ready /var/log/pods; do sleep 1; done' || tail -40 kubelet.log

echo 'collectors: {cgroup: }' >once.yaml
setpriv --reuid=alice --regid=alice --clear-groups jobbus once -c once.yaml >page
grep usage_usec /sys/fs/cgroup/kubepods.slice/*/*-pod*.slice/cpu.stat >cpu
show page cpu
"""


def test_a_pod_is_measured_under_its_uid(tmp_path):
    given = {"kubelet": (BIN / "kubelet").read_bytes(), "pod.json": json.dumps(POD).encode()}
    files = run_in_guest(tmp_path, SCRIPT, given)
    page, pod = Samples(files["page"]), {"scheduler": "kubernetes", "job_id": UID}
    assert page.value("jobbus_job_memory_limit_bytes", **pod) == 200 * MIB
    assert 40 * MIB <= page.value("jobbus_job_memory_unreclaimable_bytes", **pod) < 50 * MIB
    by_the_kernel = int(files["cpu"].split()[1]) / 1e6
    assert 0.9 * by_the_kernel < page.value("jobbus_job_cpu_seconds_total", **pod) <= by_the_kernel
