"""What `import onnxruntime` finds in a worker that was spawned after `ge.onnxruntime.install()`."""

import sys

import ge.onnxruntime

del sys.modules[__name__]
ge.onnxruntime.install()
