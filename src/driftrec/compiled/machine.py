"""What this process may use."""

import os
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """In bytes. psutil gives the host's, even within a container."""
    import psutil

    total, limit = psutil.virtual_memory().total, _CONTAINER_LIMIT.exists() and _CONTAINER_LIMIT.read_text().strip()
    return min(total, int(limit)) if limit and limit != "max" else total
