"""Exporting a function, and running the result in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import typedtensor as tt


class Exported:
    def __init__(self, folder, function, *examples, dynamic=False):
        self.path = folder / "model.onnx"
        tt.export_onnx(function, examples, self.path, dynamic=dynamic)
        onnx.checker.check_model(self.path, full_check=True)
        self.graph = onnx.load(self.path, load_external_data=False).graph
        self.operators = [node.op_type for node in self.graph.node]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(self.path, options)

    def __call__(self, *tensors):
        names = [each.name for each in self.graph.input]
        return self._session.run(None, dict(zip(names, [x.numpy() for x in tensors], strict=True)))

    def dims(self, ends="input"):
        return {
            each.name: [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in getattr(self.graph, ends)
        }


def assert_same(found, wanted, tolerance=1e-4):
    wanted = list(wanted) if isinstance(wanted, tuple | list) else [wanted]
    for result, tensor in zip(found, wanted, strict=True):
        assert (result.shape, result.dtype) == (tuple(map(int, tensor.shape)), tensor.dtype)
        np.testing.assert_allclose(result.astype(float), tensor.numpy().astype(float), tolerance, tolerance)
