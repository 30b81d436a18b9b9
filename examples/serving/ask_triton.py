"""Ask Triton for the labels of three rows.

python classifier.py && ge triton add classifier.om models && ge triton serve models
python ask_triton.py
"""

import numpy as np
import tritonclient.http as triton

rows = np.eye(3, 64, dtype=np.float32)
x = triton.InferInput("x", rows.shape, "FP32")
x.set_data_from_numpy(rows)
with triton.InferenceServerClient("127.0.0.1:8000") as client:
    labels = client.infer("classifier", [x]).as_numpy("label")
print(labels.ravel())
