"""What any long-running process needs: one service runner, retries, health checks, child processes and logs."""

from stillskip.runtime.files import generated_secret, lock_file
from stillskip.runtime.logs import log
from stillskip.runtime.process import child_environment, release_memory
from stillskip.runtime.retry import Backoff, Retry
from stillskip.runtime.scheduler import Scheduler
from stillskip.runtime.service import Service
from stillskip.runtime.single_flight import SingleFlight
from stillskip.runtime.systemd import PartlyReloaded, notify
from stillskip.runtime.threads import start_thread, wait_while
