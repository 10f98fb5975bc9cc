"""The memory and CPU limits of a container or batch job, under cgroup v1 or v2.

`distributed.system` and `loky` read only the root cgroup, so they miss a batch job's limits.
"""

from pathlib import Path

_CGROUP_ROOT, _PROCESS_CGROUP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def read_memory_limits() -> list[int]:
    """The limits in bytes of this process's cgroup and its ancestors."""
    settings = _read_settings("memory", ["memory.limit_in_bytes"], ["memory.max"])
    return [int(limit) for (limit,) in settings if limit.isdigit()]


def read_cpu_quotas() -> list[float]:
    """The quotas in CPUs of this process's cgroup and its ancestors."""
    settings = _read_settings("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [int(quota) / int(period) for quota, period in settings if quota.isdigit()]


def _read_settings(controller: str, v1_names: list[str], v2_names: list[str]) -> list[list[str]]:
    """The whitespace-separated fields of the named files, for each cgroup that has the files."""
    if not _PROCESS_CGROUP_FILE.exists():
        return []
    settings = []
    for line in _PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        cgroup, file_names = Path(path.lstrip("/")), v1_names if controllers else v2_names
        for directory in (cgroup, *cgroup.parents):
            files = [_CGROUP_ROOT / controllers / directory / name for name in file_names]
            if all(file.exists() for file in files):
                settings.append([field for file in files for field in file.read_text().split()])
    return settings
