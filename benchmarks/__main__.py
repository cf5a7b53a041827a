import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time driftrec beside its peers.")
parser.add_argument(
    "--data", type=Path, action="append", default=[], help="a folder of public streams; may be repeated"
)
parser.add_argument("--only", default="", help="run the comparisons whose names match this pattern")
parser.add_argument("--accuracy", action="store_true", help="print the tables of recall instead")
arguments = parser.parse_args()

# One core for everyone. This has to precede the imports that start thread pools.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
cores = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(cores)})

import driftrec  # noqa: E402
from benchmarks import (  # noqa: E402
    accuracy,
    cluster,
    interfaces,
    memory,
    packs,
    scale,
    service,
    shapes,
    speed,
    startup,
    streams,
    survey,
    workbench,
)

processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
packages = ("driftrec", "numba", "cornac", "flurs", "implicit", "river", "vowpalwabbit")
print(f"{processor[1] if processor else platform.machine()}, one core; Python {platform.python_version()}")
print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")

found = streams.find(arguments.data)
# These run only when they are named, and with all that the machine has.
long = {"soak": service.soak, "scale": scale.run, "cluster": lambda: cluster.run(found)}
long |= {"shapes": shapes.run, "interfaces": interfaces.run}
if arguments.accuracy:
    if found and re.search(arguments.only, "results"):
        survey.results(found)
    os.sched_setaffinity(0, cores)
    logs = {name: driftrec.read_events(path).table for name, path in found.items()}
    logs = logs or {"simulated": streams.small(found).table}
    others = {"packs": packs.accuracy, "ratings": survey.ratings, "forgetting": survey.forgetting}
    others["context"] = lambda logs: survey.context(found)
    for name, part in (accuracy.PARTS | workbench.PARTS | others).items():
        if re.search(arguments.only, name):
            part(logs)
elif arguments.only in long:
    os.sched_setaffinity(0, cores)
    del os.environ["POLARS_MAX_THREADS"]
    long[arguments.only]()
else:
    speed.run(found, arguments.only, cores)
    if re.search(arguments.only, "packs"):
        packs.speed(found)
    if re.search(arguments.only, "memory"):
        memory.run()
    if re.search(arguments.only, "start-up"):
        os.sched_setaffinity(0, cores)
        startup.run()
    if re.search(arguments.only, "service"):
        os.sched_setaffinity(0, cores)
        service.speed(found)
