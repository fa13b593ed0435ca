"""Caffemodels with each layer's definition in them, which converters read."""

import os
from contextlib import suppress
from typing import Any

from google.protobuf import text_format

import caffe_core
from caffe import TEST, TRAIN
from caffe.proto import caffe_pb2
from caffe_core import (
    FileError,
    Message,
    Node,
    PackedBlobProto,
    Place,
    StrPath,
    encode_blob,
    format_prototxt,
    replacing,
)

_LARGEST_FILE = 2 << 30


def write_caffemodel(path: StrPath, net: caffe_core.Net) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(caffe_pb2.NetParameter(name=net.graph.name).SerializeToString())
        # Messages that follow one another merge, so only one layer need be in memory.
        for node in net.layers:
            file.write(_alone(net, node).SerializeToString())
        if file.tell() >= _LARGEST_FILE:
            raise FileError("a caffemodel holds under 2 GiB; use save_hdf5", Place(os.fspath(path)))


def _alone(net: caffe_core.Net, node: Node) -> Any:
    message, definition = caffe_pb2.NetParameter(), node.definition
    proto = message.layer.add(type=node.type, phase=TRAIN if node.layer.context.training else TEST)
    proto.name = node.name
    if definition.fields.loss_weight or any(node.loss_weights):
        proto.loss_weight.extend(node.loss_weights[: len(definition.fields.top)])
    for entry in definition.message.without({"type", "loss_weight", "blobs"}).entries:
        with suppress(text_format.ParseError):  # a fork's hint, which the core passes over too
            text_format.Merge(format_prototxt(Message((entry,))), proto)
    for blob in net.params[node.name] if node.weights else ():
        encode_blob(blob.stored(), packed := PackedBlobProto())
        proto.blobs.add().MergeFromString(packed.SerializeToString())
    return message
