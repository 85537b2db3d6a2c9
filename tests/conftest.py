import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from fitjax.engine import placed

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out deaf to it
jax.config.update("jax_numpy_rank_promotion", "raise")  # silent broadcasting hides shape faults
# Compiling is most of the suite's time. Tests that start real processes compile as users do.
jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Many tests compile some of the same functions. Nothing is cached in the user's home."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def binary():
    """160 rows whose label follows two of five features, with noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160, 5)).astype(np.float32)
    return x, (x[:, 0] - x[:, 1] + rng.normal(size=160) > 0).astype(int)


@pytest.fixture(scope="session")
def regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(120, 6))
    return x, x @ [3.0, -2.0, 1.0, 0, 0, 0] + 5 + 0.5 * rng.normal(size=120)


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles during a test."""
    names = []

    def note(event, seconds, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def programs(monkeypatch):
    """The plan and the program of each population that trains during a test."""
    seen, compile_program = [], placed.compile_program

    def note(population, plan):
        seen.append((plan, compile_program(population, plan)))
        return seen[-1][1]

    monkeypatch.setattr(placed, "compile_program", note)
    return seen


@pytest.fixture(scope="session")
def python(own_cache):
    """Run Python in a real process."""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def run(*words, cwd=None, env=None, wait=True):
        command = [sys.executable, *map(str, words)]
        options = {"cwd": cwd, "env": environment | (env or {}), "text": True}
        if wait:
            return subprocess.run(command, capture_output=True, timeout=600, **options)
        return subprocess.Popen(command, stderr=subprocess.PIPE, **options)

    return run
