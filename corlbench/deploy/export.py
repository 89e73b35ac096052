"""A policy as a file that needs no corlbench: ONNX, or a torch.export program."""

import io
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from corlbench.data.logs.encoding import Encoding
from corlbench.deploy.inputs import BLANK, Input
from corlbench.deploy.module import PolicyModule
from corlbench.util.errors import require_extra

_METADATA_FORMAT = 1
_INNER = "policy/"
"""Before the graph's own names, so that no column's name can clash with one."""


def as_program(module: PolicyModule, inputs: Sequence[Input], encoding: Encoding, about: Mapping[str, Any]) -> bytes:
    metadata = {"corlbench.json": _metadata(inputs, encoding, about)}
    torch.export.save(_traced(module, inputs), content := io.BytesIO(), extra_files=metadata)
    return content.getvalue()


def as_onnx(module: PolicyModule, inputs: Sequence[Input], encoding: Encoding, about: Mapping[str, Any]) -> bytes:
    require_extra("onnxscript", "onnx")
    import onnx

    for name in ("torch.onnx", "onnxscript"):  # they warn of a missing torchvision and of skipped optimisations
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        converted = torch.onnx.export(_traced(module, inputs), verbose=False)
    assert converted is not None
    model = onnx.compose.add_prefix(converted.model_proto, _INNER, rename_functions=False)
    nodes = [_entrance(place, own) for place, own in zip(model.graph.input, inputs, strict=True)]
    nodes += [*model.graph.node, _exit(model.graph.output[0], encoding)]
    for place in model.graph.output[1:]:
        nodes.append(onnx.helper.make_node("Identity", [place.name], ["next_carry"]))
        place.name = "next_carry"
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if any(node.domain == "ai.onnx.ml" for node in nodes):
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    model.metadata_props.add(key="corlbench", value=_metadata(inputs, encoding, about))
    return model.SerializeToString()


def _traced(module: PolicyModule, inputs: Sequence[Input]) -> torch.export.ExportedProgram:
    types = [torch.int64 if own.is_whole else module.input_type for own in inputs]
    types[len(inputs) - len(module.further_inputs) :] = [torch.float32] * len(module.further_inputs)
    examples = tuple(torch.zeros(2, *own.shape, dtype=dtype) for own, dtype in zip(inputs, types, strict=True))
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(module.eval(), examples, dynamic_shapes=(tuple({0: batch} for _ in examples),))


def _metadata(inputs: Sequence[Input], encoding: Encoding, about: Mapping[str, Any]) -> str:
    content = {"format": _METADATA_FORMAT, **about, "inputs": [own.name for own in inputs], **attrs.asdict(encoding)}
    return json.dumps(content)


def _entrance(place: Any, own: Input) -> Any:
    """Give one of the graph's inputs its name, and return the node that leads on from it. Categories come as text."""
    import onnx

    inner, place.name = place.name, own.name
    if own.categories is None:
        return onnx.helper.make_node("Identity", [own.name], [inner])
    numbers = {"": BLANK}
    for number, label in enumerate(own.categories):
        numbers |= dict.fromkeys((label, label.lower(), label.upper(), label.title(), label.capitalize()), number)
    place.type.tensor_type.elem_type = onnx.TensorProto.STRING
    table: dict[str, Any] = {
        "keys_strings": list(numbers),
        "values_int64s": list(numbers.values()),
        "default_int64": -1,
    }
    return onnx.helper.make_node("LabelEncoder", [own.name], [inner], domain="ai.onnx.ml", **table)


def _exit(place: Any, encoding: Encoding) -> Any:
    """The same for the output. An action that is one word is given as text."""
    import onnx

    inner, place.name = place.name, "action"
    choices = encoding.choices
    if choices is None or len(choices.allowed) > 1 or not choices.has_words:
        return onnx.helper.make_node("Identity", [inner], ["action"])
    words = list(choices.allowed[0] or ())
    place.type.tensor_type.elem_type = onnx.TensorProto.STRING
    table: dict[str, Any] = {"keys_int64s": list(range(len(words))), "values_strings": words}
    return onnx.helper.make_node("LabelEncoder", [inner], ["action"], domain="ai.onnx.ml", **table)
