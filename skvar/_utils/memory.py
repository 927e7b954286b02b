"""Avoid page faults in repeated fits."""

import numpy as np

MAX_DYNAMIC_MMAP_BYTES = 31 << 20
"""glibc does not adapt its thresholds to blocks of 32 MiB or more."""


def raise_trim_threshold(n_bytes: int) -> None:
    """Let the allocator keep up to `n_bytes` of free memory for the next arrays.

    glibc returns free memory to the system once it exceeds twice the largest block freed so far.
    A fit with many arrays of equal size then spends up to half of its time on page faults. The
    block that is freed here is never written, and so takes no physical memory.
    """
    np.empty(min(n_bytes // 2, MAX_DYNAMIC_MMAP_BYTES), np.uint8)
