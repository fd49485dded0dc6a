"""Servers on loopback that record how they were reached, so that the client can be compared with kubectl."""

import base64
import json
import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qsl

from tests.support.apiserver import find_program

NAME = "api.cluster.test"  # only the proxies here resolve it
_AUTHORITY = "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign\n"
_NO_IDENTIFIERS = "subjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n"
_NAMES = f"subjectAltName=IP:127.0.0.1,IP:0.0.0.0,DNS:{NAME}\n"


def make_certificates(folder):
    """Each is NAME.crt, with NAME.key."""
    for name, issuer, extensions in [
        ("root", None, _AUTHORITY),
        ("other", None, _AUTHORITY),
        ("middle", "root", _AUTHORITY),
        ("server", "middle", _NAMES),
        ("bare", None, f"basicConstraints=CA:TRUE\n{_NO_IDENTIFIERS}"),
        ("bare-server", "bare", _NAMES + _NO_IDENTIFIERS),
        ("alice", "root", "extendedKeyUsage=clientAuth\n"),
        ("bob", "root", "extendedKeyUsage=clientAuth\n"),
    ]:
        (folder / "extensions").write_text(extensions)
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else f"-key {name}.key"
        for arguments in (
            f"req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out csr",
            f"x509 -req -in csr {signer} -days 2 -extfile extensions -out {name}.crt",
        ):
            subprocess.run([find_program("openssl"), *arguments.split()], cwd=folder, check=True, capture_output=True)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def server_context(certificates, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / f"{name}.crt", certificates / f"{name}.key")
    context.load_verify_locations(certificates / "root.crt")
    context.verify_mode = ssl.CERT_OPTIONAL
    return context


class _Running:
    daemon_threads = True
    tls = None

    def __enter__(self):
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as near:
            super().finish_request(near, address)


class Recorder(_Running, ThreadingHTTPServer):
    """Answers as /version does, but for the certificates in `revoked`. It is an OIDC issuer too."""

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Record)
        self.tls, self.seen, self.revoked, self.refresh_tokens = tls, [], set(), []
        self.id_token = ""


class _Record(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        if self.path.endswith("openid-configuration"):
            return self._answer(200, {"token_endpoint": f"https://127.0.0.1:{self.server.port}/token"})
        peer = self.connection.getpeercert() if self.server.tls else None
        seen = {"path": self.path.partition("?")[0], "certificate": peer and peer["subject"][0][0][1]}
        for name in {name.lower() for name in self.headers}:
            if name.startswith(("authorization", "impersonate")):
                seen[name] = self.headers.get_all(name)
        self.server.seen.append(seen)
        status = 401 if seen["certificate"] in self.server.revoked else 200
        return self._answer(status, {"major": "1", "minor": "34", "gitVersion": "v1.34.0"})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.refresh_tokens.append(form["refresh_token"])
        tokens = {"access_token": "a", "id_token": self.server.id_token, "refresh_token": "next"}
        self._answer(200, tokens | {"token_type": "Bearer"})

    def _answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Proxy(_Running, ThreadingTCPServer):
    """Speaks CONNECT and SOCKS5. Whatever it is asked for, it leads only to `target_port`."""

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.target_port, self.seen, self.refuses = target_port, [], False


class _Tunnel(BaseRequestHandler):
    def handle(self):
        near = self.request
        with near.makefile("rb", buffering=0) as head:
            self.server.seen.append(self._socks(head) if head.read(1) == b"\5" else self._connect(head))
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as far:
            while not self.server.refuses:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                (far if ready is near else near).sendall(data)

    def _connect(self, head):
        host, login = head.readline().split()[1].rpartition(b":")[0], b""
        while line := head.readline().strip():
            if line.lower().startswith(b"proxy-authorization"):
                login = base64.b64decode(line.split()[-1])
        self.request.sendall(b"HTTP/1.1 407 Who\r\n\r\n" if self.server.refuses else b"HTTP/1.1 200 OK\r\n\r\n")
        return host.decode(), login.decode()

    def _socks(self, head):
        def sized():
            return head.read(head.read(1)[0])

        login = b""
        if 2 in sized():
            self.request.sendall(b"\5\2")
            head.read(1)
            login = sized() + b":" + sized()
            self.request.sendall(b"\1\0")
        else:
            self.request.sendall(b"\5\0")
        host = sized().decode() if head.read(4)[3] == 3 else socket.inet_ntoa(head.read(4))
        head.read(2)
        self.request.sendall(bytes([5, 5 * self.server.refuses, 0, 1]) + bytes(6))
        return host, login.decode()
