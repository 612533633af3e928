"""Compiled JAX programs, in float64, kept in memory and on disk."""

import hashlib
import os
import pickle
import platform
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from cachetools import LRUCache
from jax.experimental import serialize_executable
from platformdirs import user_cache_path

from bayesgmm.inference.fingerprint import digest, of_source

# Chains and starts take a core each, so one operation is not split between cores.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",  # its fused sums are slower
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_MOST_ON_DISK = 400
_executables: LRUCache[str, Any] = LRUCache(64)
_lock = threading.Lock()


def on_device(arrays: Any) -> Any:
    """Arrays handed to JAX once, at full precision."""
    with jax.enable_x64(True):
        return jax.device_put(arrays)


class Program:
    """A function compiled for arguments of these shapes. Any thread may call it; it returns NumPy arrays.

    `identity` must differ between functions that compute different things. Where a program of that identity was
    compiled before, in this process or an earlier one, the function is not even traced.
    """

    def __init__(self, identity: str, function: Callable[..., Any], *arguments: Any) -> None:
        with jax.enable_x64(True):
            leaves, tree = jax.tree.flatten((arguments, {}))
            source = of_source(__name__), of_source(function.__module__)
            name = digest(identity, source, _machine(), tree, [*map(jax.typeof, leaves)])
            with _lock:
                executable = _executables.get(name)
            self._executable = (
                executable or _load(name, tree) or _compile(name, jax.jit(function).lower(*arguments))
            )
            with _lock:
                _executables[name] = self._executable

    @property
    def memory(self) -> int:
        """The bytes that one call works in."""
        return getattr(self._executable.memory_analysis(), "temp_size_in_bytes", 0)

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, self._executable(*arguments))


@cache
def _machine() -> str:
    features = np.show_config("dicts")["SIMD Extensions"]
    versions = [version(name) for name in ("jax", "jaxlib", "blackjax", "pymc", "pytensor")]
    return digest(versions, jax.devices()[0].device_kind, platform.uname(), features, _CPU_OPTIONS)


def _folder() -> Path | None:
    chosen = os.environ.get("BAYESGMM_CACHE")
    return None if chosen == "off" else Path(chosen) if chosen else user_cache_path("bayesgmm")


def _load(name: str, in_tree: Any) -> Any:
    """The executable that an earlier run kept, unless the file is missing or damaged."""
    if folder := _folder():
        with suppress(OSError, RuntimeError, pickle.PickleError):
            raw = (folder / f"{name}.xla").read_bytes()
            if hashlib.sha256(raw[32:]).digest() == raw[:32]:
                code, out_tree = pickle.loads(raw[32:])
                return serialize_executable.deserialize_and_load(
                    code, in_tree, out_tree, execution_devices=jax.devices()[:1]
                )
    return None


def _compile(name: str, lowered: Any) -> Any:
    try:
        executable = lowered.compile(_CPU_OPTIONS if jax.default_backend() == "cpu" else None)
    except jax.errors.JaxRuntimeError:  # XLA renames its options at times, and they only tune speed
        executable = lowered.compile()
    if folder := _folder():
        with suppress(OSError, ValueError):
            raw = pickle.dumps((serialize_executable.serialize(executable)[0], lowered.out_tree))
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".xla", delete=False) as file:
                file.write(hashlib.sha256(raw).digest() + raw)
            os.replace(file.name, folder / f"{name}.xla")
            for old in sorted(folder.glob("*.xla"), key=os.path.getmtime)[:-_MOST_ON_DISK]:
                old.unlink()
    return executable
