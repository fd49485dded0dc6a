"""Given the same kubeconfig and variables, the client and the real kubectl reach a server in the same way."""

import base64
import json
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from koordlet.kube import session, transport
from koordlet.kube.client import connect
from koordlet.kube.errors import ApiError, ClusterError
from tests.cluster.kit import Clock
from tests.kube.oracle import NAME, Proxy, Recorder, encoded, make_certificates, server_context
from tests.support.apiserver import find_program
from tests.support.needs import skip_or_fail

pytestmark = pytest.mark.usefixtures("no_surroundings")

VERSION = "client.authentication.k8s.io/v1"
ANONYMOUS = {"path": "/version", "certificate": None}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    if not (find_program("kubectl") and find_program("openssl")):
        skip_or_fail("needs kubectl and openssl")
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


class Bench:
    def __init__(self, folder, certificates, server, proxy):
        self.folder, self.certificates, self.server, self.proxy = folder, certificates, server, proxy
        self.path = folder / "config"

    def document(self, user=None, host="127.0.0.1", authority="middle", **cluster):
        cluster = {
            "server": f"https://{host}:{self.server.port}",
            "certificate-authority": authority and str(self.certificates / f"{authority}.crt"),
        } | {key.replace("_", "-"): value for key, value in cluster.items()}
        return {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "t"} if user is None else user}],
        }

    def write(self, *args, **fields):
        self.path.write_text(yaml.safe_dump(self.document(*args, **fields)))
        return self

    def plugin(self, **fields):
        """It prints the last `issue`, and logs what it was given."""
        script = self.folder / "bin/plugin"
        script.parent.mkdir(exist_ok=True)
        log, answer = self.folder / "log", self.folder / "answer"
        script.write_text(f'#!/bin/sh\necho "$PWD|$*|$EXTRA|$KUBERNETES_EXEC_INFO" | head -1 >> {log}\ncat {answer}\n')
        script.chmod(0o755)
        return {"exec": {"apiVersion": VERSION, "command": "bin/plugin", "interactiveMode": "Never", **fields}}

    def issue(self, name=None, **status):
        if name:
            certificate, key = ((self.certificates / f"{name}.{kind}").read_text() for kind in ("crt", "key"))
            status |= {"clientCertificateData": certificate, "clientKeyData": key}
        answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / "answer").write_text(json.dumps(answer, indent="\t"))

    def plugin_runs(self):
        lines = (line.split("|") for line in (self.folder / "log").read_text().splitlines())
        return [(*given, json.loads(info)) for *given, info in lines]

    def by_kubectl(self):
        command = [find_program("kubectl"), "version", "--request-timeout=10s"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return self._way(done.returncode == 0)

    def by_us(self):
        try:
            connect(None, 0, 0).send("get", "/version")
        except ClusterError:
            return self._way(False)
        return self._way(True)

    def agreed(self):
        """How both reached the server, or None if neither did."""
        theirs = self.by_kubectl()
        assert self.by_us() == theirs
        return theirs

    def _way(self, reached):
        way = self.server.seen[-1] | ({"proxy": self.proxy.seen[-1]} if self.proxy.seen else {}) if reached else None
        self.server.seen.clear()
        self.proxy.seen.clear()
        return way


@pytest.fixture
def bench(tmp_path, certificates, monkeypatch, no_surroundings):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with Recorder(server_context(certificates, "server")) as server, Proxy(server.port) as proxy:
        yield Bench(tmp_path, certificates, server, proxy)


@pytest.mark.parametrize(("authority", "trusted"), [("middle", True), ("server", True), ("other", False), ("", False)])
def test_any_certificate_that_is_named_is_trusted(bench, authority, trusted):
    assert bool(bench.write(authority=authority).agreed()) == trusted


def test_an_authority_without_key_identifiers(bench, monkeypatch):
    def as_on_python_3_13(create=transport.create_urllib3_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(transport, "create_urllib3_context", as_on_python_3_13)
    bench.server.tls = server_context(bench.certificates, "bare-server")

    assert bench.write(authority="bare").agreed()


def test_a_bundle_with_comments_in_wrapped_base64(bench):
    other, middle = ((bench.certificates / f"{name}.crt").read_bytes() for name in ("other", "middle"))
    data = base64.encodebytes("# Autorité\n".encode() + other + b"subject=middle\n" + middle).decode()

    assert bench.write(authority=None, certificate_authority_data=data).agreed()


@pytest.mark.parametrize(("name", "trusted"), [(NAME, True), ("other.test", False)])
def test_tls_server_name(bench, name, trusted):
    assert bool(bench.write(tls_server_name=name).agreed()) == trusted


@pytest.mark.parametrize("suffix", ["/k8s/clusters/c-1", "/k8s/clusters/c-1/", "/k8s/clusters/c-1?x=1"])
def test_a_server_with_a_path(bench, suffix):
    bench.write(server=f"https://127.0.0.1:{bench.server.port}{suffix}")

    assert bench.agreed()["path"] == "/k8s/clusters/c-1/version"


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize(
    "user",
    [
        {"token": "t"},
        {"username": "me", "password": "pw"},
        {"exec": {"apiVersion": VERSION, "command": "false", "interactiveMode": "Never"}},
    ],
)
def test_a_server_without_tls_is_sent_no_secret(bench, scheme, user):
    bench.server.tls = None
    bench.write(user | {"as": "you"}, server=f"{scheme}127.0.0.1:{bench.server.port}")

    assert bench.agreed() == ANONYMOUS | {"impersonate-user": ["you"]}


def test_another_user_may_be_incomplete(bench):
    document = bench.document()
    document["users"].append({"name": "unused", "user": {"exec": {"args": ["a"]}}})
    bench.path.write_text(yaml.safe_dump(document))

    assert bench.agreed()


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"tokenFile": "token"}, "Bearer from-file"),
        ({"token": "inline", "tokenFile": "token"}, "Bearer from-file"),
        ({"token": "inline", "tokenFile": "absent"}, "Bearer inline"),
        ({"username": "me", "password": "pw"}, "Basic bWU6cHc="),
        ({"token": "inline", "exec": {"apiVersion": VERSION, "command": "false", "interactiveMode": "Never"}}, None),
    ],
)
def test_tokens_and_passwords(bench, user, header):
    (bench.folder / "token").write_text("from-file\n")

    assert bench.write(user).agreed()["authorization"] == [header or "Bearer inline"]


def test_a_certificate_by_a_relative_path_with_its_key_inline(bench):
    (bench.folder / "me.crt").write_bytes((bench.certificates / "alice.crt").read_bytes())
    user = {"client-certificate": "me.crt", "client-key-data": encoded(bench.certificates / "alice.key")}

    assert bench.write(user).agreed()["certificate"] == "alice"


def test_impersonation(bench):
    user = {"token": "t", "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x/%!": ["c", "d"]}}

    way = bench.write(user).agreed()

    assert (way["impersonate-group"], way["impersonate-extra-x%2f%25!"]) == (["a", "b"], ["c", "d"])
    assert bench.write({"token": "t", "as-groups": ["a"]}).agreed() is None


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
@pytest.mark.parametrize(("login", "seen"), [("", ""), ("me:p%40ss@", "me:p@ss")])
def test_proxy_url_wins_over_the_variables(bench, monkeypatch, scheme, login, seen):
    monkeypatch.setenv("NO_PROXY", "*")
    bench.proxy.tls = bench.server.tls if scheme == "https" else None
    bench.write(host=NAME, proxy_url=f"{scheme}://{login}127.0.0.1:{bench.proxy.port}")

    assert bench.agreed()["proxy"] == (NAME, seen)


# Linux takes 0.0.0.0 for this machine, and Go does not take it for loopback, which is never proxied.
@pytest.mark.parametrize(
    ("host", "variables", "proxied"),
    [
        ("0.0.0.0", {"HTTPS_PROXY": "http://{proxy}"}, True),
        ("0.0.0.0", {"https_proxy": "{proxy}", "no_proxy": "10.96.0.0/12,.svc,0.0.0,0.0.0.0:1"}, True),
        ("0.0.0.0", {"HTTPS_PROXY": "socks5://{proxy}"}, True),
        ("0.0.0.0", {"HTTP_PROXY": "{proxy}", "ALL_PROXY": "http://{proxy}"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": ".svc, 0.0.0.0/8", "no_proxy": "other"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "0.0.0.0:{port}"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "a,*"}, False),
        ("127.0.0.1", {"HTTPS_PROXY": "{proxy}"}, False),
        (NAME, {"HTTPS_PROXY": "{proxy}", "NO_PROXY": f".{NAME},luster.test,{NAME}:1"}, True),
    ],
)
def test_proxy_variables(bench, monkeypatch, host, variables, proxied):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(proxy=f"127.0.0.1:{bench.proxy.port}", port=bench.server.port))

    assert ("proxy" in bench.write(host=host).agreed()) == proxied


@pytest.mark.parametrize(("scheme", "why"), [("http", "407 Who"), ("socks5", "SOCKS proxy failed: it could not")])
def test_a_proxys_refusal_is_named_without_its_password(bench, scheme, why):
    bench.proxy.refuses = True
    bench.write(host=NAME, proxy_url=f"{scheme}://me:hunter2@127.0.0.1:{bench.proxy.port}")

    with pytest.raises(ApiError, match=why) as error:
        connect(None, 0, 0).send("get", "/version")

    assert "hunter2" not in str(error.value)


def test_files_are_merged_and_the_first_wins(bench, monkeypatch):
    whole, loser = bench.document({"tokenFile": "token"}), bench.document({"token": "loser"}, authority="other")
    files = {
        "empty": "",
        "one/config": yaml.safe_dump({"current-context": "", "clusters": whole["clusters"], "users": None}),
        "two/config": json.dumps({"current-context": "2026-01-01", "users": whole["users"]}, indent="\t"),
        "two/token": "winner",
        "three": yaml.safe_dump(loser),
        "four": "contexts: [{name: 2026-01-01, context: {cluster: k, user: u}}]",
    }
    for name, text in files.items():
        (bench.folder / name).parent.mkdir(exist_ok=True)
        (bench.folder / name).write_text(text)
    paths = (str(bench.folder / name) for name in ("absent", *files) if "token" not in name)
    monkeypatch.setenv("KUBECONFIG", ":" + ":".join(paths))

    assert bench.agreed()["authorization"] == ["Bearer winner"]


def test_a_plugin_is_told_the_same_and_may_give_a_token_and_a_certificate(bench):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    user = bench.plugin(args=["a", "b"], env=[{"name": "EXTRA", "value": "e"}], provideClusterInfo=True)
    bench.write(user, extensions=[extension], tls_server_name=NAME).issue("alice", token="issued")

    assert bench.agreed() == {"path": "/version", "certificate": "alice", "authorization": ["Bearer issued"]}
    theirs, ours = bench.plugin_runs()
    assert ours == theirs


@pytest.mark.parametrize(
    ("fields", "status", "why"),
    [
        ({"command": "false"}, {}, "false failed with exit code 1"),
        ({"command": "./absent", "installHint": "Get\nit."}, {}, r"No such file or directory \(Get it.\)"),
        ({"command": "true"}, {}, "did not print an ExecCredential"),
        ({"interactiveMode": "Always"}, {"token": "t"}, "needs a terminal"),
        ({"apiVersion": f"{VERSION}beta1"}, {"token": "t"}, "answered in"),
        ({}, {}, "neither a token nor a certificate"),
        ({}, {"clientKeyData": "k"}, "only one of"),
        ({}, {"clientKeyData": "k", "clientCertificateData": "c"}, "damaged"),
    ],
)
def test_a_plugin_that_fails_is_no_reason_to_go_on_without_it(bench, monkeypatch, fields, status, why):
    monkeypatch.setattr("os.isatty", lambda _: False)
    bench.write(bench.plugin(**fields)).issue(**status)

    assert bench.by_kubectl() is None
    with pytest.raises(ClusterError, match=why):
        connect(None, 0, 0)


def test_a_plugins_certificate_is_kept_until_it_expires_or_is_refused(bench, monkeypatch):
    clock, wall = Clock(), Clock()
    monkeypatch.setattr(session, "time", SimpleNamespace(time=wall))
    bench.write(bench.plugin()).issue("alice", expirationTimestamp="1970-01-01T01:00:00Z")
    client = connect(None, 0, 0, clock=clock)

    def presented(at_s):
        clock.now_s = wall.now_s = at_s
        client.send("get", "/version")
        return bench.server.seen[-1]["certificate"], len(bench.plugin_runs())

    bench.issue("bob", expirationTimestamp="1970-01-01T02:00:00Z")
    assert [presented(3599), presented(3600), presented(3700)] == [("alice", 1), ("bob", 2), ("bob", 2)]
    bench.issue("alice", expirationTimestamp="1970-01-01T02:00:00Z")
    bench.server.revoked = {"bob"}
    assert presented(3701) == ("alice", 3)
    bench.issue()
    bench.server.revoked = {"alice"}
    with pytest.raises(ApiError, match=r"cannot be renewed: the exec plugin .* gave neither"):
        presented(3702)


def test_the_token_file_is_reread_each_minute_and_may_be_empty_for_a_moment(bench):
    (token := bench.folder / "token").write_text("one\n")
    bench.write({"tokenFile": "token"})
    client = connect(None, 0, 0, clock=(clock := Clock()))

    for text in ("", "two"):
        token.write_text(text)
        clock.now_s += 60
        client.send("get", "/version")

    assert [each["authorization"] for each in bench.server.seen] == [["Bearer one"], ["Bearer two"]]


def test_another_clusters_token_is_never_sent(bench):
    bench.write({"token": "own"})
    client = connect(None, 0, 0)
    bench.write({"token": "other"}, host=NAME)
    bench.server.revoked = {None}

    with pytest.raises(ApiError, match="now names another server"):
        client.send("get", "/version")

    assert [each["authorization"] for each in bench.server.seen] == [["Bearer own"]]


def test_a_rotated_certificate_file_is_used_within_a_minute(bench):
    def rotate(name):  # the kubelet keeps both in one file
        pair = (bench.certificates / f"{name}.{kind}" for kind in ("crt", "key"))
        (bench.folder / "current.pem").write_text("".join(path.read_text() for path in pair))

    rotate("alice")
    bench.write({"client-certificate": "current.pem", "client-key": "current.pem"})
    client = connect(None, 0, 0, clock=(clock := Clock()))
    client.send("get", "/version")
    rotate("bob")
    clock.now_s += 60
    client.send("get", "/version")

    assert [each["certificate"] for each in bench.server.seen] == ["alice", "bob"]


def test_an_oidc_login_is_refreshed_once_and_stored(bench):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + 3600}).encode()).decode().rstrip("=")
    bench.server.id_token = f"e30.{claims}.x"
    config = {"idp-issuer-url": f"https://127.0.0.1:{bench.server.port}", "client-id": "c", "refresh-token": "first"}
    chain = bench.folder / "chain.crt"
    chain.write_text("".join((bench.certificates / f"{name}.crt").read_text() for name in ("root", "middle")))
    user = {"auth-provider": {"name": "oidc", "config": config | {"idp-certificate-authority": str(chain)}}}

    for reach in (bench.by_kubectl, bench.by_us):
        bench.write(user)
        assert reach()["authorization"] == bench.agreed()["authorization"] == [f"Bearer {bench.server.id_token}"]
        assert "refresh-token: next" in bench.path.read_text()
    assert bench.write({"auth-provider": {"name": "oidc", "config": config}}).agreed() is None  # an unknown issuer
    assert bench.server.refresh_tokens == ["first", "first"]
