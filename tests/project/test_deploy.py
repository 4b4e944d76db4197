"""The Helm chart and the Compose file: their commands and variables are run, and Kubernetes takes the chart."""

import base64
import json
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest
import yaml
from rig.basics import ROOT, Process, free_port, listening, until
from rig.product import COMMAND, TOKEN, cli
from rig.servers import certificate
from stillskip.runtime.programs import find_program

CAMERAS = ROOT / "deploy/cameras.toml"
EVERYTHING = {
    "archive": {"claim": "archive"},
    "redisPasswordKey": "redis",
    "modelsClaim": "models",
    "serviceAccountName": "cameras",
    "gpuRuntimeClassName": "nvidia",
    "daemon": {"gpus": 1, "state": {"storageClass": "fast"}},
    "worker": {"autoscaling": {"enabled": True}},
    "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
}


def rendered(folder, values):
    (path := folder / "values.json").write_text(json.dumps(values))
    command = [find_program("helm", "kubernetes-helm"), "template", "site", ROOT / "deploy/chart", "--values", path]
    return subprocess.run([*command, "--set-file", f"cameras={CAMERAS}"], check=True, capture_output=True).stdout


def of_the_chart(folder, settings):
    """By role: its arguments, its variables and its probes' paths."""
    objects = list(filter(None, yaml.safe_load_all(rendered(folder, EVERYTHING | {"settings": settings}))))
    (secret,) = [each for each in objects if each["kind"] == "Secret"]
    assert base64.b64decode(secret["data"]["cameras.toml"]) == CAMERAS.read_bytes()
    pods = [each["spec"]["template"]["spec"] for each in objects if "template" in each.get("spec", {})]
    return {
        container["name"]: (
            container["args"],
            {each["name"]: each["value"] for each in container["env"]},
            [probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")],
        )
        for pod in pods
        for container in pod["containers"]
    }


def of_compose(folder, settings):
    text = (ROOT / "deploy/compose.yaml").read_text()
    services = yaml.safe_load(re.sub(r"\$\{STILLSKIP_\w+:\?[^}]*\}", TOKEN, text))["services"]
    more = {f"STILLSKIP_{key.upper()}": str(value) for key, value in settings.items()}
    return {
        name: (each["command"], each["environment"] | more, []) for name, each in services.items() if name != "redis"
    }


def get(port, path):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {TOKEN}"})
    try:
        return listening(port) and urllib.request.urlopen(request).read().decode()
    except urllib.error.HTTPError:
        return None


@pytest.mark.parametrize("roles_of", [of_the_chart, pytest.param(of_compose, marks=pytest.mark.long)])
def test_their_commands_and_variables_make_a_fleet(own, tmp_path, redis, tiny, tiny_search, roles_of):
    for name in ("fleet-key", "http-token", "redis"):
        (tmp_path / name).write_text(TOKEN)
    if roles_of is of_the_chart:
        redis.client.config_set("requirepass", TOKEN)
    roles = roles_of(tmp_path, {"model": tiny(), "search_model": tiny_search, "threads": 1})
    ports, processes = {role: free_port() for role in roles}, {}
    assert sorted(roles) == ["apply", "archiver", "console", "daemon", "worker"]
    for role, (arguments, variables, _) in sorted(roles.items()):
        # The chart's daemon has a GPU, and would rather fail than run without it.
        assert (variables.pop("STILLSKIP_DEVICE", None) == "cuda") == (roles_of is of_the_chart and role == "daemon")
        here = {"/run/stillskip": tmp_path, "/etc/stillskip": CAMERAS.parent, "/archive": tmp_path / "archive"}
        here |= {"redis://redis:6379": redis.url, "0.0.0.0:8787": f"127.0.0.1:{ports[role]}"}

        def moved(text, here=here):
            return re.sub(f"^({'|'.join(here)})", lambda match: str(here[match[0]]), text)

        arguments, variables = map(moved, arguments), {key: moved(value) for key, value in variables.items()}
        if role == "apply":
            assert "+ phone" in cli(*arguments, env=variables).stdout
        else:
            processes[role] = own(Process([*COMMAND, *arguments], tmp_path / role, variables))

    def logs():
        return "".join(process.text() for process in processes.values())

    metrics = [f'stillskip_fleet_members{{role="{role}"}} 1.0' for role in ("daemon", "worker", "archiver")]
    metrics.append("stillskip_fleet_unplaced_cameras 0.0")
    until(lambda: all(each in (get(ports["console"], "/metrics") or "") for each in metrics), 180, logs)
    for role, (_, _, probes) in roles.items():
        until(lambda role=role, probes=probes: all(get(ports[role], path) for path in probes), what=logs)
    if roles_of is of_the_chart:
        assert "stillskip_archive_failing 0.0" in get(ports["archiver"], "/metrics")
        assert "stillskip_watch_lag_seconds" in get(ports["worker"], "/metrics")
    assert [process.stop(timeout=20) for process in processes.values()] == [0] * 4


def test_the_chart_upgrades_without_a_spare_card_and_keeps_a_dollar(tmp_path):
    values = EVERYTHING | {"worker": {"gpus": 1}, "settings": {"engine_key": "a$$b$(HOME)", "fps": 1}}
    objects = filter(None, yaml.safe_load_all(rendered(tmp_path, values)))
    specs = {
        each["metadata"]["name"].removeprefix("site-"): each["spec"]
        for each in objects
        if "template" in each.get("spec", {})
    }
    pods = {role: spec["template"]["spec"] for role, spec in specs.items()}
    assert {role: spec["strategy"]["rollingUpdate"] for role, spec in specs.items() if "strategy" in spec} == {
        "worker": {"maxSurge": 0, "maxUnavailable": 1}
    }
    assert {role for role, pod in pods.items() if pod.get("runtimeClassName") == "nvidia"} == {"daemon", "worker"}
    for pod in pods.values():
        assert (pod["serviceAccountName"], pod["securityContext"]["fsGroupChangePolicy"]) == (
            "cameras",
            "OnRootMismatch",
        )
        assert {"name": "STILLSKIP_ENGINE_KEY", "value": "a$$$$b$$(HOME)"} in pod["containers"][0]["env"]


def test_compose_builds_once_and_waits_for_a_redis_that_answers_with_an_error(redis):
    def merged(*files):
        command = [
            find_program("docker-compose", "docker-compose"),
            *(f"--file={ROOT}/deploy/{each}" for each in files),
        ]
        variables = {"STILLSKIP_FLEET_KEY": TOKEN, "STILLSKIP_HTTP_TOKEN": TOKEN}
        return json.loads(subprocess.check_output([*command, "config", "--format=json"], env=variables))["services"]

    services, on_host = merged("compose.yaml"), merged("compose.yaml", "compose.host.yaml")
    assert [name for name, each in services.items() if "build" in each] == ["apply"]
    assert {name: each.get("ports") for name, each in on_host.items() if "network_mode" in each} == dict.fromkeys(
        ("console", "daemon")
    )
    assert on_host["daemon"]["environment"]["STILLSKIP_FLEET"] == "main"
    client = shutil.which("redis-cli") or find_program("redis-cli", package="redis-server")
    check = [client, "-p", str(redis.port), *services["redis"]["healthcheck"]["test"][2:]]
    assert subprocess.run(check).returncode == 0
    redis.client.config_set("requirepass", TOKEN)
    assert subprocess.run(check).returncode != 0


@pytest.mark.chart
def test_a_real_api_server_takes_the_chart(own, tmp_path):
    store, peer, port = (free_port() for _ in range(3))
    etcd = [find_program("etcd"), "--data-dir", tmp_path / "etcd", "--listen-peer-urls", f"http://127.0.0.1:{peer}"]
    etcd += [f"--{kind}-client-urls=http://127.0.0.1:{store}" for kind in ("listen", "advertise")]
    own(Process(etcd, tmp_path / "etcd.log"))
    cert, key = certificate(tmp_path)
    (tokens := tmp_path / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
    options = {"etcd-servers": f"http://127.0.0.1:{store}", "bind-address": "127.0.0.1", "secure-port": port}
    options |= {"tls-cert-file": cert, "tls-private-key-file": key, "token-auth-file": tokens}
    options |= {"service-account-key-file": cert, "service-account-signing-key-file": key}
    options |= {"service-account-issuer": "https://test", "advertise-address": "192.0.2.1"}
    options |= {"service-cluster-ip-range": "10.96.0.0/24", "endpoint-reconciler-type": "none"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    server = own(Process([find_program("kube-apiserver", "kubernetes-server"), *flags], tmp_path / "server.log"))

    def kubectl(*arguments, given=None):
        login = [f"--server=https://127.0.0.1:{port}", f"--token={TOKEN}", f"--certificate-authority={cert}"]
        command = [find_program("kubectl", "kubernetes-client"), *login, f"--cache-dir={tmp_path}", *arguments]
        return subprocess.run(command, input=given, capture_output=True)

    until(lambda: kubectl("get", "--raw", "/readyz").returncode == 0, 120, server.text)
    for name, values, count in (("plain", {}, 11), ("everything", EVERYTHING, 15)):
        kubectl("create", "namespace", name).check_returncode()
        kubectl("label", "namespace", name, "pod-security.kubernetes.io/warn=restricted").check_returncode()
        strictly = ["--validate=strict", "--warnings-as-errors", "--namespace", name]
        applied = kubectl("apply", *strictly, "--filename", "-", given=rendered(tmp_path, values))
        assert (applied.returncode, applied.stderr, applied.stdout.count(b" created\n")) == (0, b"", count)
    misspelt = rendered(tmp_path, {}).replace(b"livenessProbe", b"livenesProbe")
    assert b"unknown field" in kubectl("apply", *strictly, "--filename", "-", given=misspelt).stderr
