"""Benchmarks of ge beside its peers. Run them with `python -m bench`."""

import os

import platformdirs

_CACHE = platformdirs.user_cache_path("ge-bench")

# Each library reads its switch when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(_CACHE / "inductor"))
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # or a pool of processes starts during a measurement
os.environ.setdefault("GE_BENCH_MODELS", str(_CACHE / "models"))
