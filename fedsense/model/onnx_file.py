"""A model as one ONNX file, which describes its own preprocessing and needs no PyTorch to run."""

import json
import logging
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from common.arrays import Arrays
from common.errors import FedsenseError, require_extra
from common.models import signal_features
from common.store.model_file import StoredModel
from fedsense.environment import SWITCHES
from fedsense.model.assembly import stages_of
from fedsense.model.stages import Judgement, Stage, answers_of

INPUT, OUTPUT, INDEX, CONFIDENCE, DOUBT = "samples", "probabilities", "index", "confidence", "doubt"
STRANGE = "strange"
HEADER_KEY = "fedsense"  # the model file without its weights, in hexadecimal
OPSET = 18
QUIET = "ORT_DISABLE_TELEMETRY"
# Up to 1.25, onnxruntime fuses float64 products into an operator that it has only for float32.
FAULTY_FUSIONS = ["MatMulScaleFusion", "MatmulTransposeFusion"]


def describe(stored: StoredModel) -> dict[str, object]:
    """Return what a program without fedsense must know to use the exported model."""
    layout, settings = stored.federation.layout, stored.settings
    described: dict[str, object] = {
        "input": f"'{INPUT}': float32 of shape (n, {', '.join(map(str, layout.shape))}), raw and in the "
        "training data's units; the model scales it",
        "output": f"'{OUTPUT}': float32 of shape (n, {len(stored.names)}), in the order of labels; "
        f"'{INDEX}': int64 of shape (n,), the label or -1 for unknown; "
        f"'{CONFIDENCE}': float32 of shape (n,); "
        f"'{DOUBT}': float32 of shape (n,), the chance that it is none of the labels; "
        f"'{STRANGE}': bool of shape (n,), whether it is unlike the training data",
        "labels": stored.labels,
    }
    if layout.kind == "windows":
        described |= {
            "channels": layout.channels,
            "sample_rate": layout.sample_rate,
            "window": layout.shape[1],
            "stride": settings.stride or layout.shape[1] // 2,
            "bout_seconds": stored.timing.bout_seconds,
            "preprocessing": "Resample to sample_rate by linear interpolation, low-pass filtering a much "
            f"faster source first. Start again after a gap of over {settings.max_gap:g} s. Cut windows of "
            "(channels, window).",
        }
    return described


def _keep_products_apart(graph: Any) -> None:
    """Write float64 products as Einsum, which is never fused, so that a user's program needs no option."""
    from onnx import TensorProto, helper

    types = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.input)}
    for node in graph.node:
        # A network's inner products have no stated type, and are float32.
        factors = [types[name] for name in node.input if name in types]
        if node.op_type == "MatMul" and [each.elem_type for each in factors] == [TensorProto.DOUBLE] * 2:
            left, right = ("abcd"[6 - len(each.shape.dim) :] for each in factors)
            node.op_type, batch = "Einsum", max(left, right, key=len)
            node.attribute.append(helper.make_attribute("equation", f"{left}ij,{right}jk->{batch}ik"))


def export_onnx(stored: StoredModel) -> bytes:
    """Return the content of the ONNX file."""
    stages = stages_of(stored)
    if stored.federation.layout.extractor not in (None, signal_features.NAME):
        raise FedsenseError("A model that clusters images is not exported: its encoder is not in its file.")
    require_extra("export", "fedsense export", "torch", "onnx", "onnxscript", "array_api_compat")
    os.environ[QUIET] = SWITCHES[QUIET]  # the exporter may import onnxruntime
    import torch

    example = np.zeros((2, *stored.federation.layout.shape), np.float32)
    answers_of(stages, example)  # the exporter must find any network built
    predict: Callable[..., Any] = partial(answers_of, stages)

    class Traced(torch.nn.Module):
        def forward(self, samples: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs, confidence, probabilities, doubt, is_strange = predict(samples)
            return probabilities.float(), outputs, confidence.float(), doubt.float(), is_strange

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Traced().eval(),
            (torch.from_numpy(example),),
            input_names=[INPUT],
            output_names=[OUTPUT, INDEX, CONFIDENCE, DOUBT, STRANGE],
            dynamic_shapes=({0: torch.export.Dim("n")},),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # it would drop the tiny terms that keep a constant channel from giving NaN
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # these hold stack traces, with this machine's paths
        del node.metadata_props[:]
    _keep_products_apart(model.graph)
    model.doc_string = json.dumps(describe(stored), ensure_ascii=False, indent=2)
    model.metadata_props.add(key=HEADER_KEY, value=replace(stored, arrays={}).pack().hex())
    return bytes(model.SerializeToString())


@dataclass(frozen=True, eq=False)
class Graph(Stage):
    """An exported model's stages, as the one that onnxruntime runs."""

    content: bytes

    @cached_property
    def session(self) -> Any:
        os.environ[QUIET] = SWITCHES[QUIET]
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(
            self.content, providers=["CPUExecutionProvider"], disabled_optimizers=FAULTY_FUSIONS
        )

    def __call__(self, values: Arrays) -> Arrays:
        probabilities, *others = self.session.run(None, {INPUT: np.ascontiguousarray(values["samples"])})
        # Format 1 has only the probabilities, and format 2 no doubt.
        index, confidence, *doubt = others or (probabilities.argmax(axis=1), probabilities.max(axis=1))
        return Judgement(index, confidence, probabilities, *doubt or [1.0 * (index < 0), index < 0])._asdict()


def load_onnx(path: Path) -> tuple[StoredModel, list[Stage]]:
    """Open a file that `export_onnx` wrote."""
    require_extra("onnx", "Running an ONNX model", "onnxruntime")
    if not path.is_file():
        raise FedsenseError(f"Cannot read the model {path}: No such file.")
    graph = Graph(path.read_bytes())
    try:
        header = bytes.fromhex(graph.session.get_modelmeta().custom_metadata_map[HEADER_KEY])
    except Exception as error:  # onnxruntime's errors share no base class
        if type(error).__name__ == "NotImplemented":
            raise FedsenseError(f"This onnxruntime cannot run {path}. Upgrade it. It says: {error}") from None
        raise FedsenseError(f"{path} is damaged, or was not written by `fedsense export`.") from None
    return StoredModel.unpack(header, path), [graph]
