"""Real reverse proxies on loopback, each with as little configuration as it takes."""

import json
from pathlib import Path

from stillskip.runtime.programs import find_program

from rig.basics import Process, listening, until
from rig.product import Served


class _Proxy(Served):
    def __init__(self, command, folder, port, scheme="http", env=None):
        self.url = f"{scheme}://127.0.0.1:{port}"
        Process.__init__(self, command, Path(folder, f"proxy-{port}.log"), env)
        until(lambda: listening(port), what=self.text)


class Nginx(_Proxy):
    def __init__(self, folder, port, locations, tls=None):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        listen = f"listen 127.0.0.1:{port}" + (
            " ssl; ssl_certificate {}; ssl_certificate_key {};".format(*tls) if tls else ";"
        )
        # Only root's nginx heeds `user`. Its default names a group that Debian lacks.
        config = Path(folder, f"nginx-{port}.conf")
        config.write_text(
            f"user root root; daemon off; master_process off; pid {config}.pid; events {{}}"
            f"http {{ access_log off; {paths} server {{ {listen} root {folder}/none; {locations} }} }}"
        )
        super().__init__(
            [find_program("nginx"), "-e", "stderr", "-c", config], folder, port, "https" if tls else "http"
        )


class Caddy(_Proxy):
    def __init__(self, folder, port, directive):
        config = Path(folder, f"Caddyfile-{port}")
        config.write_text(f"{{\nadmin off\n}}\nhttp://:{port} {{\nbind 127.0.0.1\n{directive}\n}}\n")
        homes = {"XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        super().__init__([find_program("caddy"), "run", "--config", config], folder, port, env=homes)


class Traefik(_Proxy):
    def __init__(self, folder, port, prefix, target):
        routers = {"console": {"rule": f"PathPrefix(`{prefix}`)", "service": "console"}}
        services = {"console": {"loadBalancer": {"servers": [{"url": target}]}}}
        config = Path(folder, f"traefik-{port}.yml")
        config.write_text(json.dumps({"http": {"routers": routers, "services": services}}))
        options = [f"--entrypoints.web.address=127.0.0.1:{port}", f"--providers.file.filename={config}"]
        super().__init__([find_program("traefik"), *options, "--global.checknewversion=false"], folder, port)
        until(lambda: self.http("GET", f"{prefix}/healthz")[0] == 200, what=self.text)
