"""Label a dataset on Ray. Run classifier.py first. Ray starts on this machine, unless RAY_ADDRESS names a cluster."""

import numpy as np
import ray.data

from ge.serving import predict

rows = ray.data.from_items(
    [{"id": k, "x": x} for k, x in enumerate(np.eye(64, dtype=np.float32))], override_num_blocks=4
)
labelled = predict(rows, "classifier.om", batch_size=16, workers=1)
labels = {row["id"]: int(row["label"]) for row in labelled.iter_rows()}
print(labels)
