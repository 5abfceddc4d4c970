"""features.json to `Schema` and back."""

import math
from collections.abc import Mapping
from typing import Any

from rlds_bridge.core import limits
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.schema import ImageSpec, Schema, SequenceSpec, Shape, Spec, TensorSpec, TextSpec
from rlds_bridge.core.text import warn
from rlds_bridge.storage.files import Location, read_json

FILE_NAME = "features.json"
_PACKAGE = "tensorflow_datasets.core.features"
_TENSOR_KINDS = ("tensor", "audio", "boundingBox")
_TENSORFLOW_ONLY_TYPES = ("bfloat16", "complex64", "complex128")


def read_schema(folder: Location) -> Schema:
    """The schema in a folder's features.json."""
    path = folder / FILE_NAME
    content = read_json(path)
    try:
        if "content" in content:
            # The form TFDS wrote before 4.5; it still knows how to translate it.
            import tensorflow_datasets as tfds

            content = _tfds_json(tfds.features.FeatureConnector.from_json(content))
        left_out: list[str] = []
        schema = schema_from_json(content, left_out)
    except DataError as error:
        raise error.at(path) from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"{path} is not a TFDS feature description ({error!r}). Restore it.") from None
    if left_out:
        warn(
            f"{path}: these cannot be read and are left out, while the other keys are read: {' '.join(left_out)}",
            stacklevel=2,
        )
    return schema


def schema_from_json(content: Mapping[str, Any], left_out: list[str] | None = None) -> Schema:
    """The schema that the content of a features.json describes. `left_out` is as in `spec_from_json`."""
    top = spec_from_json(content, left_out=left_out)
    steps = top.get("steps") if isinstance(top, Mapping) else None
    if not (isinstance(top, Mapping) and isinstance(steps, SequenceSpec) and isinstance(steps.item, Mapping)):
        found = ", ".join(top) if isinstance(top, Mapping) else top
        raise DataError(f"expected an RLDS episode, with a sequence of dicts under 'steps'; found {found}.")
    return Schema(steps.item, {key: spec for key, spec in top.items() if key != "steps"})


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """The content of features.json for a schema."""
    content = spec_to_json({**schema.metadata, "steps": SequenceSpec(schema.steps)})
    content["featuresDict"]["features"]["steps"]["pythonClassName"] = f"{_PACKAGE}.dataset_feature.Dataset"
    return content


def spec_from_tfds(feature: Any) -> Spec:
    """The spec of a `tfds.features` object."""
    return spec_from_json(_tfds_json(feature))


def _tfds_json(feature: Any) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(feature.to_proto())


def spec_from_json(node: Mapping[str, Any], path: str = "", depth: int = 0, left_out: list[str] | None = None) -> Spec:
    """The spec that one node of features.json describes. `path` and `depth` say where the node is.

    With `left_out`, a feature that is not supported is described there and omitted, instead of raising.
    """
    if depth > limits.SCHEMA_DEPTH:
        raise DataError(f"the schema is nested past the limit of {limits.SCHEMA_DEPTH} levels.")
    doc = node.get("description", "")
    if "featuresDict" in node:
        children = node["featuresDict"].get("features", {})
        specs = {}
        for key in sorted(children):
            try:
                specs[key] = spec_from_json(children[key], f"{path}/{key}", depth + 1, left_out)
            except _UnsupportedFeature as error:
                if left_out is None:
                    raise
                left_out.append(str(error))
        return specs
    if "sequence" in node:
        length = int(node["sequence"].get("length", -1))
        item = spec_from_json(node["sequence"]["feature"], path, depth + 1, left_out)
        return SequenceSpec(item, length if length > 0 else None, doc=doc)
    if "text" in node:
        return TextSpec(optional=node["text"].get("optional", False), doc=doc)
    if "classLabel" in node:
        return TensorSpec((), "int64", doc=doc)
    if "translation" in node and not node["translation"].get("variableLanguagesPerExample"):
        return {language: TextSpec() for language in node["translation"]["languages"]}
    for kind in _TENSOR_KINDS:
        if kind in node and not node[kind].get("lazyDecode"):
            return _tensor_spec(node[kind], path, doc)
    if "image" in node:
        body = node["image"]
        return ImageSpec(_shape(body), body["dtype"], body.get("encodingFormat") or "png", doc=doc)
    if "video" in node:
        body = node["video"]
        count, *shape = _shape(body)
        frame = ImageSpec(tuple(shape), body.get("dtype") or "uint8", body.get("encodingFormat") or "png")
        return SequenceSpec(frame, count, doc=doc)
    raise _UnsupportedFeature.of(path, node["pythonClassName"])


class _UnsupportedFeature(DataError):
    """A feature that TFDS may read, and we do not."""

    @classmethod
    def of(cls, path: str, kind: str) -> "_UnsupportedFeature":
        return cls(f"{path.lstrip('/')!r} is a {kind}, which is not supported. Rewrite it as a tensor with TFDS.")


def _tensor_spec(body: Mapping[str, Any], path: str, doc: str) -> TensorSpec:
    dtype = body["dtype"]
    encoding: Any = (body.get("encoding") or "none").lower()
    if dtype == "bfloat16" and encoding == "none":
        dtype = "float32"  # which is how it is stored, and NumPy has no other type for it
    if dtype in _TENSORFLOW_ONLY_TYPES:
        raise _UnsupportedFeature.of(path, f"tensor of {dtype}")
    return TensorSpec(_shape(body), dtype, encoding, optional=body.get("optional", False), doc=doc)


def spec_to_json(spec: Spec) -> dict[str, Any]:
    """One spec as a node of features.json."""
    body: dict[str, Any]
    if isinstance(spec, Mapping):
        name = "features_dict.FeaturesDict"
        kind = "featuresDict"
        body = {"features": {key: spec_to_json(child) for key, child in spec.items()}}
    elif isinstance(spec, SequenceSpec):
        name = "sequence_feature.Sequence"
        kind = "sequence"
        body = {"feature": spec_to_json(spec.item), "length": str(spec.length or -1)}
    elif isinstance(spec, TextSpec):
        name = "text_feature.Text"
        kind = "text"
        body = {}
    elif isinstance(spec, TensorSpec):
        name = "tensor_feature.Tensor"
        kind = "tensor"
        body = {"shape": _dimensions(spec.shape), "dtype": spec.dtype, "encoding": spec.encoding}
    elif isinstance(spec, ImageSpec):
        name = "image_feature.Image"
        kind = "image"
        body = {"shape": _dimensions(spec.shape), "dtype": spec.dtype, "encodingFormat": spec.format}
    else:
        raise ConfigError(f"A schema holds dicts, TensorSpec, TextSpec, ImageSpec or SequenceSpec; found {spec!r}.")
    if isinstance(spec, TensorSpec) and spec.optional:
        body["optional"] = True
    node = {"pythonClassName": f"{_PACKAGE}.{name}", kind: body}
    if not isinstance(spec, Mapping) and spec.doc:
        node["description"] = spec.doc
    return node


def _shape(body: Mapping[str, Any]) -> Shape:
    shape = tuple(None if int(size) < 0 else int(size) for size in body.get("shape", {}).get("dimensions", []))
    if math.prod(size or 1 for size in shape) > limits.TENSOR_BYTES or len(shape) > limits.SCHEMA_DEPTH - 2:
        raise DataError(f"a value of shape {shape} is past the limit of {limits.TENSOR_BYTES} bytes.")
    return shape


def _dimensions(shape: Shape) -> dict[str, list[str]]:
    return {"dimensions": [str(-1 if size is None else size) for size in shape]} if shape else {}
