"""The part of Caffe's binary schema that means the same in every fork: names, types and blobs.

Forks gave the other numbers clashing meanings. Here those are unknown fields, which protobuf skips.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

Schema = Mapping[str, Mapping[str, tuple[int, str]]]
"""Each message's fields, as name: (number, type). A type that ends in `[]` is repeated."""

BLOB_SCHEMA: Schema = {
    "BlobShape": {"dim": (1, "int64[]")},
    "BlobProto": {
        "num": (1, "int32"),
        "channels": (2, "int32"),
        "height": (3, "int32"),
        "width": (4, "int32"),
        "data": (5, "float[]"),
        "diff": (6, "float[]"),
        "shape": (7, "BlobShape"),
        "double_data": (8, "double[]"),
        "raw_data_type": (10, "int32"),  # NVCaffe's
        "raw_data": (12, "bytes"),
    },
}

_NET_SCHEMA: Schema = {
    **BLOB_SCHEMA,
    "V0Layer": {"name": (1, "bytes"), "blobs": (50, "BlobProto[]")},
    "V1Layer": {"layer": (1, "V0Layer"), "name": (4, "bytes"), "blobs": (6, "BlobProto[]")},
    "Layer": {"name": (1, "bytes"), "type": (2, "bytes"), "blobs": (7, "BlobProto[]")},
    "Net": {"name": (1, "bytes"), "layers": (2, "V1Layer[]"), "layer": (100, "Layer[]")},
}


def message_classes(schema: Schema) -> dict[str, Any]:
    """protobuf classes for a schema, in a pool of their own so that they clash with nobody's `caffe_pb2`."""
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto2")
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind, repeated = declared.removesuffix("[]"), declared.endswith("[]")
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
                field.options.packed = repeated and kind not in ("bytes", "string")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


# For reading, a message holds those within it as bytes, so that each can be parsed where it lies.
_UNPARSED = {
    name: {field: (number, "bytes[]" if kind[0].isupper() else kind) for field, (number, kind) in fields.items()}
    for name, fields in _NET_SCHEMA.items()
}
_CLASSES = message_classes({**_UNPARSED, **BLOB_SCHEMA})
BlobProto, V0Proto, V1Proto, LayerProto, NetProto = (
    _CLASSES[name] for name in ("BlobProto", "V0Layer", "V1Layer", "Layer", "Net")
)

# The same fields with the floats as one run of bytes, which is how they are packed: writing needs no loop.
_PACKED = {**_NET_SCHEMA["BlobProto"], "data": (5, "bytes"), "diff": (6, "bytes")}
_PACKED_CLASSES = message_classes({**_NET_SCHEMA, "BlobProto": _PACKED})
PackedBlobProto, PackedNetProto = _PACKED_CLASSES["BlobProto"], _PACKED_CLASSES["Net"]
