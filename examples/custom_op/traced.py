"""The model of model.py as a `ge.jit` function. Run it with ASCEND_GE_PY_PASS_PATH naming ops.py."""

from typing import Any

import numpy as np

import ge
from ge.es_api import es_all

es: Any = es_all  # a type checker knows only the built-in ops, unless `ge gen-es` has made a wheel


@ge.jit(dynamic={"current": {0: "neurons", 1: "steps"}})
def spiking(current: Any) -> Any:
    return es.SpikingNeuron(es.Snake(np.maximum(current, 0), frequency=2.0), decay=0.5)


if __name__ == "__main__":
    spikes, counts = spiking(np.load("current.npy"))
    print("spikes of each neuron:", counts.tolist())
