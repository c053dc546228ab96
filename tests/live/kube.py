"""A real kube-apiserver and etcd, with Argo's Workflow type but not its controller."""

import json
import secrets
import ssl
import subprocess
from pathlib import Path

import trustme
import urllib3
from ruamel.yaml import YAML

from tests.live.sandbox import LAB
from tests.support.waiting import eventually

BIN = LAB / "kubernetes-1.34.3" / "bin"
URL = "https://127.0.0.1:6443"
WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/{}/workflows"
JOBS = "/apis/batch/v1/namespaces/{}/jobs"
PODS = "/api/v1/namespaces/{}/pods"

_ETCD = "http://127.0.0.1:2379"
# Like Argo's own, it has no status subresource.
_WORKFLOW_TYPE = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workflows.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {plural: workflows, singular: workflow, kind: Workflow}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


class Kube:
    """`tokens` has one for each of `users`, who start with no rights, and for `admin`.

    Its ports are fixed, so it needs the network namespace that every live test has.
    """

    def __init__(self, folder: Path, users=("monitor", "nobody")):
        assert (BIN / "kube-apiserver").exists(), "run `make test-live`, which installs it"
        self.folder = folder
        folder.mkdir()
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", *users)}
        self.authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca_file)
        self._certificate = self.authority.issue_cert("127.0.0.1", "kubernetes.test")
        self._certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        self._certificate.private_key_pem.write_to_path(folder / "accounts.key")
        (folder / "tokens.csv").write_text(
            "".join(
                f"{token},{user},{user}{',system:masters' if user == 'admin' else ''}\n"
                for user, token in self.tokens.items()
            )
        )
        self._http = urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=20)
        self._processes = {}

    def start(self, *flags, namespaces=("ml",), argo=True):
        """`flags` are more for kube-apiserver."""
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=ca.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://issuer.invalid",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=ServiceAccount",  # it waits for a controller manager
            "--kubelet-preferred-address-types=InternalIP",
            *flags,
        )
        eventually(lambda: self.call("GET", "/readyz"), timeout=90)
        for name in namespaces:
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        if argo:
            self.install_argo()
        return self

    def start_controllers(self, *more):
        """Start the scheduler and the Job controller. The node controller needs kubelets."""
        flags = [
            f"--kubeconfig={self.kubeconfig('admin', 'admin')}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        controllers = ",".join(["job", "garbagecollector", *more])
        self._spawn("kube-controller-manager", *flags, f"--controllers={controllers}")
        self._spawn("kube-scheduler", *flags)
        return self

    def install_argo(self):
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.call("POST", path, YAML(typ="safe").load(_WORKFLOW_TYPE))
        eventually(lambda: self.call("GET", WORKFLOWS.format("default")))

    def close(self):
        self._http.clear()
        for process in self._processes.values():
            process.kill()
            process.wait()

    def signal(self, number):
        self._processes["kube-apiserver"].send_signal(number)

    def call(self, method, path, body=None, token=None):
        """As `admin`, unless a token is given. A PATCH merges."""
        headers = {
            "Authorization": f"Bearer {token or self.tokens['admin']}",
            "Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json",
        }
        encoded = None if body is None else json.dumps(body)
        try:
            reply = self._http.request(method, URL + path, body=encoded, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(error) from None
        assert reply.status < 300, (reply.status, reply.data)
        return reply.json() if "json" in reply.headers.get("Content-Type", "") else reply.data

    def kubectl(self, *arguments, stdin=""):
        connection = [f"--server={URL}", f"--certificate-authority={self.ca_file}"]
        result = subprocess.run(
            [BIN / "kubectl", *connection, f"--token={self.tokens['admin']}", *arguments],
            input=stdin,
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, manifests):
        self.kubectl("apply", "--validate=false", "--filename=-", stdin=manifests)

    def account_token(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, name, user, **cluster):
        """Write one beside `ca_file`. `user` is a name in `tokens`, or the entry's own fields."""
        user = {"token": self.tokens[user]} if isinstance(user, str) else user
        cluster = {"server": URL, "certificate-authority": self.ca_file.name} | cluster
        path = self.folder / f"{name}.kubeconfig"
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        }
        path.write_text(json.dumps(config))
        return path

    def add_node(self, name, http_stub, answer):
        """Register a node, whose kubelet is a stub."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._certificate.configure_cert(tls)
        kubelet = http_stub(answer, tls=tls)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": int(kubelet.url.rpartition(":")[2])}},
        }
        self.call("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})
        return kubelet

    def _spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("wb") as log:
            self._processes[program] = subprocess.Popen(
                [BIN / program, *flags], cwd=self.folder, env={}, stdout=log, stderr=log
            )
