"""Decorators that compile numerical kernels with numba and cache them on disk."""

import gc
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, update_wrapper
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numba import njit, typeof
from numba.extending import register_jitable, typeof_impl

JIT_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}}
PACKAGE_DIRECTORY = Path(__file__).parents[__name__.count(".") - 1]
INTERNAL_IMPORT_PATTERN = re.compile(
    rf"^ *from (\.+|{PACKAGE_DIRECTORY.name}\b)([\w.]*) import (\w+)?", re.MULTILINE
)

compile_subroutine: Any = register_jitable(**JIT_OPTIONS)
"""Decorates a function that only kernels call. It is cached as part of each calling kernel."""

compile_inline: Any = register_jitable(forceinline=True, **JIT_OPTIONS)
"""Decorates a function that is inlined into each calling kernel."""

compile_shared: Any = njit(forceinline=True, **JIT_OPTIONS | {"_nrt": False})
"""Decorates an inlined function whose callers have different decorators.

numba compiles a subroutine again for each decorator among its callers, but this function once. It
is compiled again, like a kernel, for each integer or boolean constant that a caller passes.
"""

compile_merged: Any = njit(inline="always")
"""Decorates a function that numba merges into its caller before it compiles either.

The callees of a function are optimized again with it, so a level less in the call tree saves their
compile time. It suits a function with one call site and large callees.
"""

compile_inline_finite: Any = register_jitable(
    forceinline=True, **JIT_OPTIONS | {"fastmath": {"contract", "nnan", "nsz"}}
)
"""Decorates an inlined function in which the compiler may drop products with a constant zero.

The function must never receive or produce NaN.
"""

compile_vectorized: Any = register_jitable(
    **JIT_OPTIONS | {"fastmath": {"contract", "nsz", "reassoc"}}
)
"""Decorates a function whose sums may be reassociated, so that its loops can be vectorized."""

type StaticInt = tuple[int, ...]
"""A compile-time integer, encoded as the length of a tuple, which is part of its numba type."""

EPSILON = 2.220446049250313e-16
"""The machine epsilon of float64."""


def make_static_int(value: int) -> StaticInt:
    """Encode `value` as a compile-time integer."""
    return (0,) * value


@compile_inline
def update_max_abs_bits(max_bits: np.int64, value: float) -> np.int64:
    """Update a running maximum of |value| that is stored as its IEEE 754 bit pattern.

    LLVM vectorizes integer maxima only, and nonnegative floats order as their bit patterns do.
    """
    return max(max_bits, np.float64(abs(value)).view(np.int64))


def make_record_dtype(fields: list[tuple[str, Any]]) -> np.dtype[Any]:
    """Build a structured dtype whose fields are attributes, with or without JIT compilation."""
    return np.dtype((np.record, np.dtype(fields, align=True)))


class Kernel:
    """A function that is compiled on its first call, and whose machine code is cached on disk.

    numba invalidates its cache only when the kernel's own file changes. It names the cache files
    after the function, so the name gets a digest of every module that the kernel can depend on.
    """

    def __init__(self, function: Any, source_function: Any, options: dict[str, Any]) -> None:
        digest = _hash_dependencies(Path(inspect.getfile(source_function)))
        function.__qualname__ = f"{source_function.__name__}_{digest}"
        update_wrapper(self, function)
        self._function, self._options = function, options
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._dispatcher is None:
            self.load_dispatcher()
            with _pause_garbage_collection():
                return self(*arguments)
        try:
            return self._dispatcher(*arguments)
        except EOFError, UnpicklingError, OSError:  # A cache is corrupt or the disk is full.
            if not sum(kernel.discard_cache() for kernel in {self, *_CALLED_KERNELS}):
                raise
            return self(*arguments)
        except SystemError as error:
            # A signal that arrives during a kernel is handled while numba converts the result.
            # For a tuple numba ignores the handler's exception, such as KeyboardInterrupt, and
            # CPython then wraps it in one SystemError per remaining array.
            cause = _find_root_cause(error)
            if cause is error:
                raise
            raise cause from None

    def load_dispatcher(self) -> Any:
        """Return the numba dispatcher. Creating all of them on import would slow it down."""
        if self._dispatcher is None:
            self._dispatcher = _create_dispatcher(self._function, self._options)
        return self._dispatcher

    def discard_cache(self) -> bool:
        """Delete the cache files, and compile without them. Return whether there was a cache."""
        if not (cache_path := self._dispatcher.stats.cache_path):
            return False
        with suppress(OSError):
            for path in Path(cache_path).glob(f"*{self._function.__qualname__}*"):
                path.unlink()
        self._dispatcher = njit(**self._options)(self._function)
        return True


_CALLED_KERNELS = set[Kernel]()
"""The kernels that other kernels call. Their caches are read while their callers compile."""


@typeof_impl.register(Kernel)
def _infer_kernel_type(kernel: Kernel, _: Any) -> Any:
    """Let a kernel call another through its dispatcher, so that the callee compiles only once."""
    _CALLED_KERNELS.add(kernel)
    return typeof(kernel.load_dispatcher())


def compile_kernel(function: Any, source_function: Any = None, **options: Any) -> Any:
    """Decorate a function that Python calls. `options` are passed to `njit`.

    If `function` is a closure, `source_function` is the function that it closes over.

    A kernel must not return a named tuple: numba crashes the interpreter if a signal handler
    raises an exception while it converts one to a Python object.
    """
    # Without a value for `_nrt`, a kernel would inherit that of the first kernel to call it.
    options = JIT_OPTIONS | {"nogil": True, "_nrt": True} | options
    return Kernel(function, source_function or function, options)


def compile_inplace_kernel(function: Any) -> Any:
    """Compile a kernel that returns no array and allocates none, not even in its callees.

    Without numba's reference counting it compiles in about half the time.
    """
    # numba documents this option in `register_jitable`. The callees inherit it.
    return compile_kernel(function, _nrt=False)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Suspend the cyclic garbage collector, whose scans of the compiler's objects free little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_root_cause(error: BaseException) -> BaseException:
    """Return the exception at the end of a chain of `SystemError` wrappers."""
    while isinstance(error, SystemError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Create the numba dispatcher of `function`, with a disk cache if one can be written."""
    try:
        dispatcher = njit(cache=True, **options)(function)
    except RuntimeError:  # No cache directory is writable.
        return njit(**options)(function)
    # Compiled code emits no floating-point warnings, so NUMBA_DISABLE_JIT must not add any.
    return np.errstate(all="ignore")(function) if dispatcher is function else dispatcher


@cache
def _scan_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the SHA-256 digest of a module and the paths of the package modules it imports."""
    source, imported_paths = path.read_bytes(), list[Path]()
    for prefix, module, name in INTERNAL_IMPORT_PATTERN.findall(source.decode(errors="replace")):
        is_absolute = prefix == PACKAGE_DIRECTORY.name
        directory = PACKAGE_DIRECTORY if is_absolute else path.parents[len(prefix) - 1]
        stem = directory.joinpath(*(module or name).split("."))
        imported_paths += filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
    return hashlib.sha256(source).digest(), imported_paths


@cache
def _hash_dependencies(path: Path) -> str:
    """Return a digest of a module and of its transitive imports within the package."""
    modules = [path]
    for module in modules:
        imported_paths = dict.fromkeys(_scan_module(module)[1])
        modules += [imported for imported in imported_paths if imported not in modules]
    return hashlib.sha256(b"".join(_scan_module(module)[0] for module in modules)).hexdigest()[:16]
