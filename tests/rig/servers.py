import contextlib
import datetime
import ipaddress
import json
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import redis
from paho.mqtt import client as paho
from redis.backoff import NoBackoff
from redis.retry import Retry
from stillskip.runtime.programs import find_program

from rig.basics import Process, free_port, listening, until


class Redis(Process):
    def __init__(self, folder, *options, program=None, port=None):
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        home = Path(folder, f"redis-{self.port}")
        home.mkdir()
        listen = ["--bind", "127.0.0.1", "--port", self.port, "--dir", home]
        saving = [] if "--sentinel" in options else ["--save", ""]
        super().__init__([program or find_program("redis-server"), *options, *listen, *saving], home / "log")

    def start(self):
        super().start()
        until(self._answers, what="Redis")
        return self

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False


def cluster(own, folder, replicas=0, *options):
    """Three primaries, in the order of their slots, and then their replicas."""
    options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 2000, "--repl-diskless-sync-delay", 0, *options]
    nodes = [own(Redis(folder, *options, "--cluster-port", free_port())) for _ in range(3 * (1 + replicas))]
    # redis-cli is no package of its own: it comes with the server.
    program = shutil.which("redis-cli") or find_program("redis-cli", package="redis-server")
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    subprocess.run(
        [program, "--cluster", "create", *addresses, "--cluster-replicas", str(replicas), "--cluster-yes"], check=True
    )
    until(lambda: all(b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO") for node in nodes))
    return nodes


class MediaMtx(Process):
    def __init__(self, folder, **settings):
        self.ports = ports = {
            name: free_port() for name in ("rtsp", "rtsps", "rtp", "webrtc", "ice", "rtmp", "hls", "srt")
        }
        at = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        config = {f"{name}Address": at[name] for name in ("rtsp", "rtsps", "rtp", "webrtc", "rtmp", "hls", "srt")}
        config |= dict.fromkeys(("rtmp", "hls", "srt", "webrtc", "webrtcIPsFromInterfaces"), False)
        config |= {
            "rtspTransports": ["tcp", "udp"],
            "rtcpAddress": f"127.0.0.1:{ports['rtp'] + 1}",
            "webrtcICEServers2": [],
        }
        config |= {
            "webrtcLocalUDPAddress": at["ice"],
            "webrtcAdditionalHosts": ["127.0.0.1"],
            "paths": {"all_others": {}},
        }
        program = find_program("mediamtx")
        if b"moqAddress" in Path(program).read_bytes():  # on by default, and on every interface
            config["moq"] = False
        path = Path(folder, f"mediamtx-{ports['rtsp']}.yml")
        path.write_text(json.dumps(config | settings))
        super().__init__([program, path], path.with_suffix(".log"))

    def start(self):
        super().start()
        until(lambda: listening(self.ports["rtsp"]), what="MediaMTX")
        return self

    def url(self, path="cam", scheme="rtsp", login=""):
        return f"{scheme}://{login}127.0.0.1:{self.ports[scheme]}/{path}"


class Mosquitto(Process):
    """`messages` is all that has been published to it, as pairs of a topic and a payload."""

    def __init__(self, folder, more=""):
        """`more` are further lines of its configuration."""
        program = (
            shutil.which("mosquitto") or Path(find_program("mosquitto_pub", "mosquitto")).parent / "../sbin/mosquitto"
        )
        self.port, self.messages = free_port(), []
        self.url, config = f"mqtt://127.0.0.1:{self.port}", Path(folder, f"mosquitto-{self.port}.conf")
        config.write_text(f"user root\nlistener {self.port} 127.0.0.1\nallow_anonymous true\n{more}")
        super().__init__([program, "-c", config], config.with_suffix(".log"))
        until(lambda: listening(self.port), what="Mosquitto")
        self.client, subscribed = paho.Client(paho.CallbackAPIVersion.VERSION2), threading.Event()
        self.client.on_message = lambda client, data, message: self.messages.append((message.topic, message.payload))
        self.client.on_connect = lambda client, *more: client.subscribe("#", qos=1)
        self.client.on_subscribe = lambda *more: subscribed.set()
        self.client.connect("127.0.0.1", self.port)
        self.client.loop_start()
        assert subscribed.wait(30)

    def payloads(self, topic):
        return [payload for each, payload in self.messages if each == topic]

    def kill(self):
        self.client.disconnect()
        super().kill()


class Camera(Process):
    """Publishes a file in a loop, in real time, with PyAV."""

    def __init__(self, folder, video, url, *options):
        command = [sys.executable, Path(__file__).with_name("publish.py"), video, url, *options]
        super().__init__(command, Path(folder, f"camera-{free_port()}.log"))

    def start(self):
        self.out.write_text("")
        super().start()
        until(lambda: "publishing" in self.out.read_text(), what="the camera")
        return self


class Relay:
    """A TCP relay. `from_server` may change each chunk, or return None to cut the connection."""

    def __init__(self, port, from_client=None, from_server=None):
        self.port, self.target = free_port(), port
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, args=(from_client, from_server), daemon=True).start()

    def _accept(self, from_client, from_server):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except ConnectionError:
                    client.close()
                    continue
                for ends in ((client, server, from_client), (server, client, from_server)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    @staticmethod
    def _pump(source, target, change):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 20)) and (data := change(data) if change else data) is not None:
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def kill(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Web:
    """An HTTP server. `handle(request, json_body)` returns (status, bytes or an iterator of them[, headers]).

    The request has the body's bytes as `raw`.
    """

    def __init__(self, handle, port=None, tls=None, host="127.0.0.1", ciphers=None):
        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                self.raw = raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body, *headers = handle(self, json.loads(raw) if raw[:1] in (b"{", b"[") else None)
                self.send_response(status)
                for name, value in (headers[0] if headers else {}).items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(OSError):
                    for chunk in [body] if isinstance(body, bytes) else body:
                        self.wfile.write(chunk)

            do_GET = do_POST = do_PUT = do_DELETE = serve

            def log_message(self, *arguments):
                pass

        self.port = port or free_port()
        self.url = f"http://{host}:{self.port}"
        self._server = ThreadingHTTPServer((host, self.port), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            if ciphers:
                context.maximum_version = ssl.TLSVersion.TLSv1_2
                context.set_ciphers(ciphers)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http", "https")
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def kill(self):
        self._server.shutdown()
        self._server.server_close()


def recorder(own, reply=b"{}"):
    """A `Web` that takes everything, and keeps it in `requests`."""
    server = own(Web(lambda request, body: server.requests.append(request) or (200, reply)))
    server.requests = []
    return server


def certificate(folder, address="127.0.0.1", key=None):
    """A self-signed certificate, and its key."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
    signed = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, hashes.SHA256())
    paths, pem = (Path(folder, "cert.pem"), Path(folder, "key.pem")), serialization.Encoding.PEM
    paths[0].write_bytes(signed.public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths


class Hook(Web):
    """A webhook. `status` says how it answers an alert, and `taken` is those that it answered with 200.

    Health notices go to `notices`, unless it is `down`.
    """

    def __init__(self):
        self.tried, self.taken, self.notices, self.status, self.down = [], [], [], lambda alert: 200, False
        super().__init__(self._handle)

    def _handle(self, request, body):
        if self.down:
            return 503, b""
        if "cause" in body:
            self.notices.append(body)
            return 200, b""
        self.tried.append(body)
        if (status := self.status(body)) == 200:
            self.taken.append(body | {"taken_s": time.time()})
        return status, b""

    @property
    def kinds(self):
        return [alert["type"] for alert in self.taken]

    @property
    def told(self):
        return [(notice["type"], notice["cause"]) for notice in self.notices]
