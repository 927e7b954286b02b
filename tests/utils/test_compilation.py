"""Kernel caching and interruption, tested on a minimal package that is structured like skvar."""

import importlib
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skvar
from skvar import TrendFilterLogVariance, TrendFilterMean
from skvar._utils import compilation
from skvar._utils.compilation import compile_kernel

MODULE_SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "inner": "from numba.extending import register_jitable\nfrom toy.constants import FACTOR\n"
    "@register_jitable\ndef multiply_by_factor(x):\n    return FACTOR * x\n",
    "outer": f"from .compilation import {compile_kernel.__name__}\n"
    "from .inner import multiply_by_factor\n"
    f"@{compile_kernel.__name__}\ndef call_subroutine(x):\n    return multiply_by_factor(x)\n"
    f"@{compile_kernel.__name__}\ndef compute_product(x):\n    return call_subroutine(x)\n",
}


def run_python(code, working_directory=None, **variables):
    """Run `code` in a new interpreter with extra environment variables, and return its stdout."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(
        command, cwd=working_directory, env=environment | variables, text=True
    )


@pytest.fixture
def package_directory(tmp_path):
    (directory := tmp_path / "toy").mkdir()
    shutil.copy(compilation.__file__, directory)
    for name, source in MODULE_SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_toy_kernel(package_directory, **variables):
    code = "from toy.outer import compute_product; print(compute_product(5))"
    return run_python(code, package_directory.parent, NUMBA_DEBUG_CACHE="1", **variables)


def test_cache_is_invalidated_by_a_changed_dependency_or_corruption(package_directory):
    assert run_toy_kernel(package_directory).endswith("10\n")
    assert "data loaded" in run_toy_kernel(package_directory)
    (package_directory / "constants.py").write_text("FACTOR = 3\n")
    assert run_toy_kernel(package_directory).endswith("15\n")
    for path in package_directory.glob("__pycache__/*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert run_toy_kernel(package_directory).endswith("15\n")
    assert "data saved" in run_toy_kernel(package_directory)


def test_kernel_compiles_without_a_writable_cache_directory(package_directory):
    # No directory can be created below a regular file.
    (regular_file := package_directory / "__pycache__").touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(regular_file))
    assert run_toy_kernel(package_directory, **variables).endswith("10\n")


@compile_kernel
def sum_sines(n_terms):
    total = 0.0
    for i in range(n_terms):
        total += np.sin(i)
    return np.full(1, total), np.zeros(1), np.zeros(1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="requires POSIX interval timers")
@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, SystemExit])
def test_signal_handler_exception_propagates_from_a_kernel(exception_type):
    def raise_exception(*_):
        raise exception_type

    sum_sines(1)
    previous_handler = signal.signal(signal.SIGVTALRM, raise_exception)
    try:
        # The timer counts CPU time, so it expires inside the kernel whatever the system load.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(exception_type):
            sum_sines(30_000_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def contains_named_tuple(annotation):
    annotation = getattr(annotation, "__value__", annotation)
    return hasattr(annotation, "_fields") or any(map(contains_named_tuple, get_args(annotation)))


def test_no_kernel_returns_a_named_tuple():
    """Ctrl-C during such a kernel would crash the interpreter."""
    kernels = {
        member.__wrapped__
        for module in pkgutil.walk_packages(skvar.__path__, "skvar.")
        for member in vars(importlib.import_module(module.name)).values()
        if isinstance(member, compilation.Kernel)
    }
    assert len(kernels) > 10
    assert not [
        function for function in kernels if contains_named_tuple(function.__annotations__["return"])
    ]


@pytest.mark.parametrize("estimator_class", [TrendFilterMean, TrendFilterLogVariance])
def test_default_fit_is_unchanged_with_jit_disabled(estimator_class):
    y_source = "np.cumsum(np.sin(np.arange(140.0) ** 2) + np.sin(np.arange(140) / 9))"
    code = (
        "import numpy as np, skvar; "
        f"print(*skvar.{estimator_class.__name__}().fit({y_source}).to_frame().fit)"
    )
    output = run_python(code, NUMBA_DISABLE_JIT="1", PYTHONWARNINGS="error::RuntimeWarning")
    expected = estimator_class().fit(eval(y_source)).to_frame().fit
    assert_allclose(np.array(output.split(), float), expected, 1e-6)
