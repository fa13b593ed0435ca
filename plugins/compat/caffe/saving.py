"""Caffemodels with each layer's definition in them, which converters read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf import text_format

import caffe_core
from caffe import TEST, TRAIN
from caffe.proto import caffe_pb2
from caffe.splits import Listed
from caffe_core import FileError, Message, PackedBlobProto, Place, StrPath, encode_blob, format_prototxt, replacing

_LARGEST_FILE = 2 << 30


def write_caffemodel(path: StrPath, net: caffe_core.Net, layers: Iterable[Listed]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(caffe_pb2.NetParameter(name=net.graph.name).SerializeToString())
        # Messages that follow one another merge, so only one layer need be in memory.
        for layer in layers:
            file.write(_alone(net, layer).SerializeToString())
        if file.tell() >= _LARGEST_FILE:
            raise FileError("a caffemodel holds under 2 GiB; use save_hdf5", Place(os.fspath(path)))


def _alone(net: caffe_core.Net, layer: Listed) -> Any:
    message = caffe_pb2.NetParameter()
    training = layer.node.layer.context.training if layer.node else net.graph.phase == "train"
    proto = message.layer.add(type=layer.type, bottom=layer.bottoms, top=layer.tops, phase=TRAIN if training else TEST)
    proto.name = layer.name
    if any(layer.loss_weights):
        proto.loss_weight.extend(layer.loss_weights)
    if layer.node:
        for entry in layer.node.definition.message.without({"type", "bottom", "top", "loss_weight", "blobs"}).entries:
            with suppress(text_format.ParseError):  # a fork's hint, which the core passes over too
                text_format.Merge(format_prototxt(Message((entry,))), proto)
        for blob in net.params[layer.name] if layer.node.weights else ():
            encode_blob(blob.stored(), packed := PackedBlobProto())
            proto.blobs.add().MergeFromString(packed.SerializeToString())
    return message
