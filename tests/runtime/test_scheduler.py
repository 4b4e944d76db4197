"""Tasks get their turns on a bounded number of threads."""

import random
import threading
import time

from rig.basics import until
from stillskip.runtime import Scheduler


class Counted:
    def __init__(self, lane, work=lambda: None):
        self.lane, self._work, self.turns, self.threads, self._inside = lane, work, 0, set(), threading.Lock()
        self.wanted = self.served = 0

    def turn(self):
        assert self._inside.acquire(blocking=False)
        self.served, self.turns = self.wanted, self.turns + 1
        self.threads.add(threading.current_thread())
        after_s = self._work()
        self._inside.release()
        return after_s


def test_no_wake_is_lost_and_the_threads_are_few():
    scheduler, chance = Scheduler("test", threads=4, per_lane=2), random.Random(0)
    tasks = [Counted(number % 7, lambda: time.sleep(0.0002)) for number in range(200)]
    for task in chance.choices(tasks, k=3000):
        task.wanted += 1
        scheduler.wake(task, chance.choice([0, 0, 0.02]))
    until(lambda: all(task.served == task.wanted for task in tasks) and not scheduler.busy, 20)
    assert 1 < len(set.union(*(task.threads for task in tasks))) <= 4


def test_a_lane_that_hangs_holds_only_its_share_and_a_task_can_ask_for_its_next_turn():
    scheduler, released = Scheduler("test", threads=3, per_lane=2), threading.Event()
    hanging = [Counted("hanging", lambda: released.wait(20) and None) for _ in range(10)]
    other = Counted("other", lambda: 0.01 if other.turns < 3 else None)
    for task in (*hanging, other):
        scheduler.wake(task)
    until(lambda: other.turns == 3, 10)
    assert sum(task.turns for task in hanging) == 2
    released.set()
    until(lambda: all(task.turns == 1 for task in hanging), 10)


def test_a_higher_priority_does_not_wait_for_the_threads_that_lower_ones_hold():
    released, urgent = threading.Event(), Counted("urgent")
    scheduler = Scheduler("test", threads=2, priority=lambda task: int(task is urgent))
    hanging = [Counted(lane, lambda: released.wait(20) and None) for lane in range(6)]
    for task in hanging:
        scheduler.wake(task)
    until(lambda: scheduler.saturated, 10)
    scheduler.wake(urgent)
    until(lambda: urgent.turns, 10)
    assert sum(task.turns for task in hanging) == 2
    released.set()
    until(lambda: all(task.turns == 1 for task in hanging), 10)
