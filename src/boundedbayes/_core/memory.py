"""Refuse work that cannot fit in memory, before it allocates."""

lazy import psutil

from boundedbayes._core.cgroups import read_memory_limits
from boundedbayes._core.errors import InputError

_UNCHECKED_BYTES = 100_000_000  # querying the system takes longer than a run of this size
_RESERVED_BYTES = 100_000_000  # for libraries not yet loaded and a step's temporary arrays
_RESERVED_ADDRESS_BYTES = 200_000_000  # thread stacks and allocator arenas use little memory


def require_memory(required_bytes: float, subject: str, hint: str) -> None:
    """Raise `InputError` unless `required_bytes` more can be allocated."""
    if required_bytes <= _UNCHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{subject} needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{max(available_bytes, 0) / 1e9:,.1f} GB is available. {hint}"
        )


def get_available_memory() -> int:
    """The fewest bytes that the machine, `ulimit -v` and a container or batch job leave."""
    process = psutil.Process()
    usage = process.memory_info()
    candidates = [psutil.virtual_memory().available]
    candidates += [limit - usage.rss for limit in read_memory_limits()]
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        candidates.append(limit - usage.vms - _RESERVED_ADDRESS_BYTES)
    return int(min(candidates)) - _RESERVED_BYTES
