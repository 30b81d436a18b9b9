"""Classifiers with their libraries' default settings, trained on seeded data and exported to ONNX."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

TRAINED, FEATURES = 5000, 30  # the rows after those are left to predict


def samples() -> tuple[Any, Any]:
    from sklearn.datasets import make_classification

    x, y = make_classification(TRAINED + 10_000, FEATURES, n_informative=FEATURES // 2, random_state=0)
    return x.astype(np.float32), y


def export(library: str, path: Path) -> None:
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    x, y = (part[:TRAINED] for part in samples())
    types = [("X", FloatTensorType([None, FEATURES]))]
    if library == "forest":
        model = skl2onnx.to_onnx(RandomForestClassifier(random_state=0).fit(x, y), x[:1], options={"zipmap": False})
    elif library == "xgboost":
        model = onnxmltools.convert_xgboost(xgboost.XGBClassifier().fit(x, y), initial_types=types)
    else:
        trained = lightgbm.LGBMClassifier(verbose=-1).fit(x, y)
        model = onnxmltools.convert_lightgbm(trained, initial_types=types, zipmap=False)
    path.write_bytes(model.SerializeToString())
