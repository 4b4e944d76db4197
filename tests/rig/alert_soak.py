"""Visits, from camera to sink, under seeded faults and edits: for `up` with its own Redis, and for a fleet."""

import contextlib
import random
import signal
import threading
import time
from collections import Counter

import psutil
from stillskip import Reader
from stillskip.errors import StillskipError

from rig.alert_oracle import AlertOracle, Visit
from rig.basics import Process, until
from rig.fleet import store
from rig.product import COMMAND, Console, toml
from rig.servers import Hook, Redis
from rig.visited import SeeingEngine, VisitedCamera
from rig.watching import QUESTION

_ROLES = ("run", "watch", "archive")
_LONG_S, _LONG_SHARE = (12, 22), 0.12  # longer than a lease, and than a worker may be behind
_BETWEEN_RECOVERIES = 6  # faults; the others strike while the last is still felt


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _with_children(process):
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)] if process else []
    return []


class UpSoak:
    def __init__(self, folder, model, search_model, seed, stack, cameras=4, **settings):
        self.folder, self.random, self._stack, self._seed = folder, random.Random(seed), stack, seed
        self.cameras = {f"c{number}": self.own(VisitedCamera()) for number in range(cameras)}
        self.engine, self.hooks = self.own(SeeingEngine(model)), [self.own(Hook()) for _ in range(2)]
        watch = {"name": "door", "question": QUESTION, "cooldown": 0, "notify": [hook.url for hook in self.hooks]}
        self.table = {"cameras": {name: {"source": each.url, "watch": [watch]} for name, each in self.cameras.items()}}
        self.settings = {"model": model, "search_model": search_model, "engine": self.engine.url, "threads": 1}
        self.settings |= {"dtype": "float32", "offline_after": 2, "ingest_processes": 1, "archive": folder / "archive"}
        self.settings |= settings
        self.visits, self.disarmed, self.done, self._over = [], [], Counter(), threading.Event()
        self.start()
        self.reader, self.start_s = Reader(self.url, lambda problem: None, str(folder / "archive")), time.time()

    def own(self, thing):
        self._stack.callback(thing.kill)
        return thing

    def start(self):
        (path := self.folder / "up.toml").write_text(toml(self.settings | self.table))
        self.console = self.own(Console(self.folder, "up", "--config", path, state_dir=self.folder / "state"))
        self.processes, self.url = [self.console], f"unix://{self.folder}/state/redis/socket"
        until(lambda: '"ready"' in self.console.text() and self.is_well(), 240, self.console.text)

    def member(self, role):
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.console.process.pid).children():
                if role in child.cmdline() or role == child.name():
                    return child
        return None

    def _restart(self, number, seconds):
        """With SIGKILL, as if the power were cut."""
        everything = _with_children(psutil.Process(self.console.process.pid))
        _signal(everything if number == signal.SIGKILL else everything[:1], number)
        self.console.process.wait(60)
        time.sleep(seconds / 4)
        self.console.start()

    def _strike(self, role, how, seconds):
        family = _with_children(self.member(role))
        if how == "frozen":
            _signal(family, signal.SIGSTOP)
            time.sleep(seconds)
            return _signal(family, signal.SIGCONT)
        _signal(family[:1], signal.SIGKILL if how == "killed" else signal.SIGTERM)
        time.sleep(seconds)

    @staticmethod
    def _set(thing, name, value, seconds):
        usual = getattr(thing, name)
        setattr(thing, name, value)
        time.sleep(seconds)
        setattr(thing, name, usual)

    def _request(self, method, path, body=None):
        """Until it is known to have been done."""

        def is_done():
            with contextlib.suppress(OSError):
                return self.console.http(method, path, body)[0] in (200, 204, 404)

        until(is_done, 180, path)

    def _edit(self, camera, **values):
        self._request("PATCH", f"/api/cameras/{camera}/watches/door", values)

    def _edit_all(self, seconds):
        chance = self.random
        for camera in self.cameras:
            fire = f"/api/cameras/{camera}/watches/fire"
            match chance.randrange(5):
                case 0:
                    self._edit(camera, threshold=chance.choice([0.6, 0.7, 0.8]))
                case 1:
                    self._edit(camera, name=f"door {chance.randrange(100)}")
                case 2:
                    self._edit(camera, notify=[f"{self.hooks[0].url}/{chance.randrange(100)}", self.hooks[1].url])
                case 3:
                    self._request("PUT", fire, {"preset": "fire"})
                case 4:
                    self._request("DELETE", fire)

    def _disarm(self, seconds):
        camera, times_s = self.random.choice(list(self.cameras)), [time.time()]
        self._edit(camera, armed=False)
        times_s.append(time.time())
        time.sleep(max(seconds, 5))
        times_s.append(time.time())
        self._edit(camera, armed=True)
        self.disarmed.append((camera, *times_s, time.time()))

    def _own_faults(self):
        return {
            "all stopped": (0.5, lambda seconds: self._restart(signal.SIGTERM, seconds)),
            "all killed": (0.5, lambda seconds: self._restart(signal.SIGKILL, seconds)),
        }

    def faults(self):
        """By name: how often, and what it does for so many seconds."""
        chance, engine = self.random, self.engine
        faults = {
            "camera away": (4, lambda s: self._set(chance.choice(list(self.cameras.values())), "up", False, s)),
            "engine failing": (5, lambda s: self._set(engine, "status", chance.choice([400, 403, 503]), s)),
            "engine slow": (2, lambda s: self._set(engine, "delay_s", 1.5, s)),
            "sink down": (4, lambda s: self._set(chance.choice(self.hooks), "down", True, s)),
            "edits": (6, self._edit_all),
            "disarmed": (2, self._disarm),
        }
        for role in (*_ROLES, "redis-server"):
            for how, weight in (("frozen", 3), ("killed", 1), ("stopped", 0.5)):
                faults[f"{role} {how}"] = (weight, lambda s, role=role, how=how: self._strike(role, how, s))
        return faults | self._own_faults()

    def revive(self):
        assert self.console.process.poll() is None, "up has exited"

    def is_well(self):
        self.revive()
        with contextlib.suppress(OSError):
            if self.console.http("GET", "/readyz")[0] != 200:
                return False
            status, overview, _ = self.console.http("GET", "/api/overview")
            roles = status == 200 and overview["roles"]
            return roles and len(roles) == 2 and overview["states"] == {"online": len(self.cameras)}

    def visit(self, name, seconds=3):
        self.visits.append(visit := Visit(name, *self.cameras[name].visit(seconds)))
        return visit

    def _play(self, name):
        chance = random.Random(f"{self._seed} {name}")
        while not self._over.wait(chance.uniform(5, 9)):
            self.visit(name, chance.uniform(3, 6))

    def _is_settled(self):
        """All is judged, sent and archived up to the end of the visits, and no trouble lasts."""
        with contextlib.suppress(OSError, StillskipError, AssertionError):
            for name in self.cameras:
                periods = self.reader.watched(name, "door", until=round(self._ended_s * 1e9))
                archived = self.reader.store.archived.notes(name, "alerts")
                raises = [each for each in self.reader.store.redis.notes(name, "alerts") if each["type"] == "raised"]
                assert all(period.kind != "pending" for period in periods)
                assert {each["id"] for each in raises} <= {each["id"] for each in archived}
            watches = self.console.get("/api/watches?limit=100")["watches"]
            return self.is_well() and not any(each["trouble"] for each in watches)

    def run(self, count, names=None, long_share=_LONG_SHARE):
        """Each kind of fault comes once before any comes twice."""
        weights = {name: weight for name, (weight, _) in self.faults().items()}
        names = names or self.random.sample(list(weights), len(weights))
        players = [threading.Thread(target=self._play, args=(name,), daemon=True) for name in self.cameras]
        print(f"0 s is {self.start_s:.3f}", flush=True)
        for player in players:
            player.start()
        for name in (names + self.random.choices(list(weights), list(weights.values()), k=count))[:count]:
            seconds = self.random.uniform(*(_LONG_S if self.random.random() < long_share else (0.2, 3)))
            print(f"{time.time() - self.start_s:.1f} s: {name}, {seconds:.1f} s", flush=True)
            self.faults()[name][1](seconds)
            self.revive()
            self.done[name] += 1
            time.sleep(self.random.uniform(0, 1))
            if self.done.total() % _BETWEEN_RECOVERIES == 0:
                until(self.is_well, 240, "all to be well again")
        self._over.set()
        for player in players:
            player.join()
        until(self.is_well, 240, "all to be well again")
        return self

    def plant_miss(self):
        """A visit that is recorded, while the engine sees nothing. Only the oracle can know."""
        name = next(iter(self.cameras))
        self._wait_until_judged(name, time.time() + 1)
        self.engine.blind = True
        self._wait_until_judged(name, self.visit(name).until_s + 1)
        self.engine.blind = False

    def _wait_until_judged(self, name, time_s):
        def is_judged():
            periods = self.reader.watched(name, "door", until=round(time_s * 1e9))
            return periods[-1].until_ns == round(time_s * 1e9) and all(each.kind != "pending" for each in periods)

        until(is_judged)

    def _describe(self, visit, complaint):
        return (
            f"{visit.camera}, {visit.since_s - self.start_s:.1f} to {visit.until_s - self.start_s:.1f} s: {complaint}"
        )

    def verdict(self):
        self._ended_s = time.time()
        with contextlib.suppress(AssertionError):  # the oracle then says what is amiss
            until(self._is_settled, 400)
        heard = None
        while heard != (heard := [len(hook.taken) + len(hook.notices) for hook in self.hooks]):
            time.sleep(5)  # longer than notices are held back
        oracle, complaints = AlertOracle(self.console, self.reader, self.hooks, QUESTION), []
        for visit in sorted(self.visits, key=lambda each: each.since_s):
            own = [times_s for camera, *times_s in self.disarmed if camera == visit.camera]
            off = any(off_s + 1 < visit.since_s and visit.until_s < on_s - 1 for _, off_s, on_s, _ in own)
            maybe_off = any(first_s - 1 < visit.until_s and visit.since_s < last_s + 1 for first_s, *_, last_s in own)
            complaints += [self._describe(visit, each) for each in oracle.of_visit(visit, off, maybe_off)]
        complaints += oracle.of_the_rest(self.visits)
        complaints += [f"{each.log.name} has a traceback" for each in self.processes if "Traceback" in each.text()]
        return {
            "faults": dict(self.done),
            "visits": dict(oracle.outcomes),
            "sent_again_with_the_same_key": sum(len(h.taken) - len({a["key"] for a in h.taken}) for h in self.hooks),
            "notices": dict(Counter(notice["cause"] for notice in self.hooks[1].notices)),
            "complaints": complaints,
        }


class FleetAlertSoak(UpSoak):
    """Two of each role, which are started again as their supervisor would."""

    def start(self):
        self._redis = self.own(Redis(self.folder, "--appendonly", "yes", "--appendfsync", "always"))
        self.url, shared = self._redis.url, {"redis": self._redis.url, "fleet": "f", "fleet_key": "k" * 20}
        store(self.folder, self.url, self.table | shared)
        (path := self.folder / "member.toml").write_text(toml(self.settings | shared))
        self._members = {role: [] for role in _ROLES} | {"redis-server": [self._redis]}
        for role, number in ((role, number) for role in _ROLES for number in range(2)):
            command, state = [*COMMAND, role, "--config", path, "--http", "off"], self.folder / f"state-{number}"
            self._members[role].append(
                self.own(Process(command, self.folder / f"{role}-{number}.log", {"STILLSKIP_STATE_DIR": state}))
            )
        self.console = self.own(Console(self.folder, "serve", "--config", path))
        self.processes = [self.console, *(each for own in self._members.values() for each in own)]
        until(self.is_well, 240, "the fleet")

    def member(self, role):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.random.choice(self._members[role]).process.pid)
        return None

    def _lose_all(self, role, seconds):
        for member in self._members[role]:
            member.kill()
        time.sleep(seconds)

    def _own_faults(self):
        return {
            f"every {role} killed": (0.5, lambda s, role=role: self._lose_all(role, s)) for role in ("run", "watch")
        }

    def revive(self):
        for process in self.processes:
            if process.process.poll() is not None:
                process.start()
