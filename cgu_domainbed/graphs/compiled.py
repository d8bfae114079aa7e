"""How the numba kernels are compiled.

numba keys its cache on the file of each `entry` alone: after editing a `kernel` that another file calls,
delete the `__pycache__` folders.
"""

from functools import partial
from typing import Any

from numba import njit
from numba.extending import register_jitable

# No kernel allocates, so reference counting is off. On tuples of arrays it would double compile and run time.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
cached: Any = partial(njit, cache=True)

entry = cached(**_OPTIONS)
"""For a function that Python calls."""

kernel = register_jitable(**_OPTIONS)
"""For a function that only other kernels call."""

inlined = njit(inline="always", **_OPTIONS)
"""The same, with few callers. LLVM optimises callees afresh inside each kernel; this skips a level."""
