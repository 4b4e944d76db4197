"""`stillskip bench` for both towers, against the baseline."""

import subprocess
import sys

from gpu_stages import DEVICE, REHEARSAL, TOWERS, footage, model

STREAMS = {"smolvlm": 32, "qwen3-vl": 16}

if __name__ == "__main__":
    video, failed = footage(), False
    for tower in TOWERS:
        streams, dense_s = (1, 2) if REHEARSAL else (STREAMS[tower], 30)
        options = ["--device", DEVICE, "--model", model(tower), "--streams", streams, "--dense-seconds", dense_s]
        command = [sys.executable, "-m", "stillskip", "bench", video, "--no-hd", "--json", *options]
        failed |= subprocess.run(list(map(str, command))).returncode != 0
    sys.exit(failed)
