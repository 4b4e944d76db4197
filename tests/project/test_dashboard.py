"""The Grafana dashboard and the alerting rules, put to a real Prometheus that scrapes a running fleet."""

import json
import re
import urllib.parse
import urllib.request

import yaml
from rig.basics import ROOT, Process, free_port, listening, until
from rig.product import COMMAND, TOKEN
from stillskip.runtime.programs import find_program


def test_every_query_gives_numbers(own, tmp_path, start, live, mediamtx, worker, env, engine, hook, tiny_search):
    shared = {"STILLSKIP_FLEET": "f", "STILLSKIP_FLEET_KEY": "k" * 20, "STILLSKIP_HTTP_TOKEN": TOKEN}
    ports, engine.sees = {role: free_port() for role in ("worker", "archiver", "prometheus")}, lambda parts: True
    archiving = [
        "archive",
        "--no-captions",
        "--archive",
        tmp_path / "archive",
        "--http",
        f"127.0.0.1:{ports['archiver']}",
    ]
    own(Process([*COMMAND, *archiving], tmp_path / "archiver", env | shared | {"STILLSKIP_SEARCH_MODEL": tiny_search}))
    camera = {"source": mediamtx.url(), "watch": [{"preset": "person", "webhook": hook.url}]}
    daemon = start({"gate": camera}, fleet="f", fleet_key="k" * 20)
    worker("--http", f"127.0.0.1:{ports['worker']}", **shared)

    targets = [f"127.0.0.1:{port}" for port in (daemon.port, ports["worker"], ports["archiver"])]
    job = {"job_name": "stillskip", "authorization": {"credentials": TOKEN}, "static_configs": [{"targets": targets}]}
    rules = ROOT / "systemd/prometheus-rules.yml"
    settings = {"global": {"scrape_interval": "2s"}, "scrape_configs": [job], "rule_files": [str(rules)]}
    (path := tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    flags = [
        f"--config.file={path}",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        f"--web.listen-address=127.0.0.1:{ports['prometheus']}",
    ]
    server = own(Process([find_program("prometheus"), *flags], tmp_path / "prometheus.log"))
    until(lambda: listening(ports["prometheus"]) and "ready to receive" in server.text(), what=server.text)

    def values(query):
        query = query.replace("$camera", "gate").replace("$__rate_interval", "1m")
        url = f"http://127.0.0.1:{ports['prometheus']}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(url) as reply:
            return [each["value"][1] for each in json.load(reply)["data"]["result"] if each["value"][1] != "NaN"]

    dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", dashboard["templating"]["list"][1]["query"]).groups()
    queries.append(f'{metric}{{{label}="gate"}}')
    # A rule gives nothing while all is well, so it is its series that must be there.
    queries += [
        name
        for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]
        for name in re.findall(r"stillskip_\w+", rule["expr"])
    ]

    def unanswered():
        return [query for query in queries if not values(query)]

    until(lambda: not unanswered(), 180, unanswered)
    assert (len(queries) > 30, values(queries[0]), values("stillskip_no_such_series")) == (True, ["1"], [])
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            assert all(
                f"by ({name})" in target["expr"] for name in re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            )
