"""BVLC's messages, with the blocks and fields of every installed plugin. No protoc is involved."""

from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool
from google.protobuf.internal import builder

from caffe.proto import schema

# In a pool of its own, so that it clashes with nobody's generated copy.
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(schema.describe().SerializeToString())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
