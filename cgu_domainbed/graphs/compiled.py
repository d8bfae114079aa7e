"""How the numba kernels are compiled.

numba keys its cache on the file of each `entry` alone: after editing a `kernel` that another file calls,
delete the `__pycache__` folders.
"""

import warnings
from collections.abc import Callable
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


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """Compiled at its first call, and kept on disk for later processes where that is possible."""
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # numba may write neither beside the file nor in the home folder.
        message = "Every run compiles our kernels again, unless NUMBA_CACHE_DIR names a writable folder."
        warnings.warn(message, stacklevel=1)  # From this line, so that it shows once.
        return njit(**options)(function)


entry: Any = partial(cached, **_OPTIONS)
"""For a function that Python calls."""

kernel = register_jitable(**_OPTIONS)
"""For a function that only other kernels call."""

inlined = njit(inline="always", **_OPTIONS)
"""The same, with few callers. LLVM optimises callees afresh inside each kernel; this skips a level."""
