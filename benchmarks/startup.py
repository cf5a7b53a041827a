"""How long commands take from the shell."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import streams


def run():
    print("\n| Command | Seconds | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        environment = {key: value for key, value in os.environ.items() if not key.endswith("_THREADS")}
        environment["XDG_CACHE_HOME"] = folder

        def seconds(*arguments):
            began = time.perf_counter()
            command = [sys.executable, "-m", "driftrec", *arguments]
            subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - began

        print(f"| the first `demo`, compiling | {seconds('demo'):.1f} | 45 |")
        streams.simulated(2000, 100, 200).write_csv(Path(folder) / "clicks.csv")
        for target, *arguments in (
            (0.3, "--help"),
            (1.5, "train", "clicks.csv", "-o", "shop.driftrec"),
            (1.5, "recommend", "shop.driftrec", "u1"),
            (1.5, "evaluate", "clicks.csv"),
        ):
            print(f"| `{' '.join(arguments)}` | {min(seconds(*arguments) for _ in range(4)):.2f} | {target} |")
