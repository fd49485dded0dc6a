"""A real kube-apiserver and etcd on free loopback ports, with RBAC and service accounts.

There is no scheduler, controller or kubelet: pods stay as they are written, and a new namespace has no
`default` service account unless `apply` made it.
"""

import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

START_TIMEOUT_S = 120
PR_SET_PDEATHSIG = 1


class RequestError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


def find_program(name):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folders = [os.environ.get("KOORDLET_K8S_BIN"), cache / "koordlet-lab/k8s/bin", os.environ.get("PATH")]
    return shutil.which(name, path=os.pathsep.join(str(folder) for folder in folders if folder))


def unavailable_reason():
    missing = [name for name in ("kube-apiserver", "etcd", "openssl") if not find_program(name)]
    if not missing:
        return None
    return (
        f"{' and '.join(missing)} not found in $KOORDLET_K8S_BIN or on PATH; "
        "conda-forge has them as kubernetes-server, kubernetes-client and etcd"
    )


def wait_for(condition, timeout_s=30):
    """The first true value of `condition()`."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout_s} s"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.25, 0.25)
    return value


class ApiServer:
    def __init__(self, folder, extra_flags=(), etcd_flags=()):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.extra_flags = list(extra_flags)  # read at every start
        self._etcd_flags = etcd_flags
        self.port, self._etcd_port, self._peer_port = _free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = self.folder / "server.crt"
        self._token = secrets.token_hex(16)
        self._processes = {}
        self._resources = {}
        self._openssl_path = find_program("openssl")
        self._make_keys()
        self.kubeconfig = self.write_kubeconfig(self.folder / "admin.kubeconfig", {"token": self._token})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start whatever is not running. Objects and ports survive a stop."""
        try:
            self._start_etcd()
            self._start_apiserver()
            self._await("kube-apiserver", lambda: self.request("GET", "/readyz"))
            self._await("kube-apiserver", lambda: self.apply(_service_account("default", "default")))
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        for name in ("kube-apiserver", "etcd"):
            if process := self._processes.pop(name, None):
                process.kill()
                process.wait()

    def restart(self):
        self.stop()
        self.start()

    def request(self, method, path, body=None, content_type=None, headers=None):
        """As the admin. A PATCH is a merge patch unless told otherwise. Raises RequestError on a refusal."""
        usual_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": content_type or usual_type,
            **(headers or {}),
        }
        connection = HTTPSConnection("127.0.0.1", self.port, timeout=30, context=self._tls)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 400:
            raise RequestError(response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def path_of(self, obj):
        version, kind, metadata = obj["apiVersion"], obj["kind"], obj["metadata"]
        prefix = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, kind) not in self._resources:
            for resource in self.request("GET", prefix)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[version, resource["kind"]] = resource
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            prefix += f"/namespaces/{metadata.get('namespace') or 'default'}"
        return f"{prefix}/{resource['name']}/{metadata['name']}"

    def get(self, obj):
        return self.request("GET", self.path_of(obj))

    def apply(self, obj):
        """Server-side apply, and then the status, if one is given. A CRD is served when this returns."""
        path = self.path_of(obj)
        body = {key: value for key, value in obj.items() if key != "status"}
        stored = self.request("PATCH", f"{path}?fieldManager=tests&force=true", body, "application/apply-patch+yaml")
        if obj["kind"] == "CustomResourceDefinition":
            spec = obj["spec"]
            prefix = f"/apis/{spec['group']}/{spec['versions'][0]['name']}"
            for served in (prefix, f"{prefix}/{spec['names']['plural']}"):
                self._await("kube-apiserver", lambda served=served: self.request("GET", served))
        elif obj["kind"] == "Namespace":
            self.apply(_service_account(obj["metadata"]["name"], "default"))
        elif obj.get("status"):
            stored = self.request("PATCH", f"{path}/status", {"status": obj["status"]})
        return stored

    def delete(self, obj):
        """At once, as no kubelet would confirm that a pod has gone. A missing object is no error."""
        try:
            self.request("DELETE", f"{self.path_of(obj)}?gracePeriodSeconds=0")
        except RequestError as error:
            if error.status != 404:
                raise

    def kubectl(self, *args, input=None):  # noqa: A002 - as subprocess.run names it
        """Its standard output."""
        program = find_program("kubectl")
        assert program, "kubectl not found; conda-forge has it as kubernetes-client"
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        done = subprocess.run(
            [program, *flags, *map(str, args)], input=input, text=True, capture_output=True, timeout=60
        )
        assert done.returncode == 0, f"kubectl {args}: {done.stderr}"
        return done.stdout

    def token(self, namespace, service_account):
        """A token of a service account, which is made if need be. Deleting the account revokes it."""
        account = _service_account(namespace, service_account)
        self.apply(account)
        return self.request("POST", f"{self.path_of(account)}/token", {"spec": {}})["status"]["token"]

    def token_kubeconfig(self, namespace, service_account, token_file=None):
        """The path of a service account's kubeconfig. With `token_file`, the token is kept in that file."""
        user = {"token": self.token(namespace, service_account)}
        if token_file:
            Path(token_file).write_text(user["token"])
            user = {"tokenFile": str(token_file)}
        return self.write_kubeconfig(self.folder / f"{namespace}-{service_account}.kubeconfig", user)

    def client_certificate(self, user):
        """The paths of a certificate and of its key."""
        self._openssl(
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={user}"
            f" -CA server.crt -CAkey server.key -keyout {user}.key -out {user}.crt"
        )
        return self.folder / f"{user}.crt", self.folder / f"{user}.key"

    def write_kubeconfig(self, path, user):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def compact(self):
        """Make etcd forget its history, so that a watch from an old resource version gets 410."""
        revision = self._etcd("/v3/kv/range", {"key": "AA=="})["header"]["revision"]
        self._etcd("/v3/kv/compaction", {"revision": revision, "physical": True})

    def _etcd(self, path, body):
        connection = HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)
        try:
            connection.request("POST", path, json.dumps(body))
            return json.loads(connection.getresponse().read())
        finally:
            connection.close()

    def _openssl(self, command):
        subprocess.run([self._openssl_path, *command.split()], cwd=self.folder, check=True, capture_output=True)

    def _make_keys(self):
        commands = [
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=test"
            " -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt",
            "ecparam -name prime256v1 -genkey -noout -out accounts.key",
        ]
        for command in commands:
            self._openssl(command)
        (self.folder / "tokens.csv").touch(mode=0o600)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._tls = ssl.create_default_context(cafile=self.ca_file)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
            *self._etcd_flags,
        )
        self._await("etcd", lambda: self._etcd("/v3/kv/range", {"key": "AA=="})["header"])

    def _start_apiserver(self):
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--cert-dir=certs",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=server.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--enable-aggregator-routing=true",  # or it would dial a webhook's cluster IP, which is not ours
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            *self.extra_flags,
        )

    def _spawn(self, name, *flags):
        if name in self._processes:
            return
        prctl = ctypes.CDLL(None).prctl
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [find_program(name), *flags],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # A killed test run must leave no server behind. The signal comes when this thread ends.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)),
            )

    def _await(self, name, attempt):
        deadline = time.monotonic() + START_TIMEOUT_S
        while True:
            try:
                return attempt()
            except (OSError, HTTPException, RequestError, KeyError, ValueError) as error:
                if self._processes[name].poll() is not None or time.monotonic() > deadline:
                    log = (self.folder / f"{name}.log").read_text()[-2000:]
                    raise RuntimeError(f"{name} did not get ready: {error}\n{log}") from error
                time.sleep(0.1)


def _service_account(namespace, name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}}


def _free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
