"""`.solverstate` files, in protobuf or HDF5. Our bookmarks stand where BVLC Caffe does not look."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

import caffe_core
from caffe_core import BlobProto, FileError, PackedBlobProto, Place, StoredBlob, StrPath, WeightsError

BOOKMARK_VERSION = 1

_LARGEST_MESSAGE = 2 << 30
_SIGNS_OF_DAMAGE = (DecodeError, WeightsError, OSError, KeyError, ValueError, TypeError, RuntimeError, MemoryError)
_FIELDS = {
    "iter": (1, "int32"),
    "learned_net": (2, "bytes"),
    "history": (3, "bytes[]"),  # each a BlobProto
    "current_step": (4, "int32"),
    "bookmark_version": (50_001, "int32"),
    "bookmarks": (50_002, "bytes[]"),
}
_Proto = caffe_core.message_classes({"SolverState": _FIELDS})["SolverState"]


@dataclass(frozen=True)
class SolverState:
    iteration: int
    learned_net: str
    """The path of the weights."""
    current_step: int
    history: Sequence[NDArray[np.float32]]
    bookmarks: Sequence[bytes] = ()
    """One for each rank. BVLC's snapshots have none."""
    bookmark_version: int = BOOKMARK_VERSION


def write_state(path: Path, state: SolverState) -> None:
    (_write_hdf5 if path.suffix == ".h5" else _write_proto)(path, state)


def read_state(path: StrPath) -> SolverState:
    place = Place(os.fspath(path))
    try:
        state = _read_hdf5(path) if h5py.is_hdf5(path) else _read_proto(path)
        if state.iteration < 0 or state.current_step < 0:
            raise ValueError("a count is negative")
    except _SIGNS_OF_DAMAGE as error:
        raise FileError(
            "this is not a whole .solverstate; to start from a .caffemodel, load it as weights", place
        ) from error
    if state.bookmarks and state.bookmark_version != BOOKMARK_VERSION:
        fact = f"the snapshot's format has version {state.bookmark_version}, but this one reads {BOOKMARK_VERSION}"
        raise FileError(f"{fact}; upgrade caffe-training", place)
    return state


def _write_proto(path: Path, state: SolverState) -> None:
    start = _Proto(iter=state.iteration, learned_net=os.fsencode(state.learned_net), bookmarks=state.bookmarks)
    start.bookmark_version = state.bookmark_version
    with path.open("wb") as file:
        file.write(start.SerializeToString())
        for array in state.history:  # messages that follow one another merge
            blob = PackedBlobProto()
            caffe_core.encode_blob(StoredBlob.of(array), blob)
            file.write(_Proto(history=[blob.SerializeToString()]).SerializeToString())
        file.write(_Proto(current_step=state.current_step).SerializeToString())
        if file.tell() >= _LARGEST_MESSAGE:
            raise FileError("a .solverstate holds under 2 GiB; set snapshot_format: HDF5")


def _read_proto(path: StrPath) -> SolverState:
    proto = _Proto.FromString(caffe_core.read_bytes(path, _LARGEST_MESSAGE))
    if not proto.HasField("iter"):
        raise ValueError("there is no iteration")
    history = [caffe_core.decode_blob(BlobProto.FromString(blob)).array() for blob in proto.history]
    learned_net, bookmarks = os.fsdecode(proto.learned_net), list(proto.bookmarks)
    return SolverState(proto.iter, learned_net, proto.current_step, history, bookmarks, proto.bookmark_version)


def _write_hdf5(path: Path, state: SolverState) -> None:
    """In memory first, because the HDF5 library cannot recover from a full disk."""
    with h5py.File(image := io.BytesIO(), "w") as file:
        file["iter"] = np.array([state.iteration], np.int32)
        file["current_step"] = np.array([state.current_step], np.int32)
        file["learned_net"] = np.array(os.fsencode(state.learned_net) + b"\0")  # Caffe reads a C string
        history, bookmarks = file.create_group("history"), file.create_group("bookmarks")
        for index, array in enumerate(state.history):
            history[str(index)] = array
        bookmarks.attrs["version"] = state.bookmark_version
        for rank, contents in enumerate(state.bookmarks):
            bookmarks[str(rank)] = np.frombuffer(contents, np.uint8)
    path.write_bytes(image.getbuffer())


def _read_hdf5(path: StrPath) -> SolverState:
    with h5py.File(path, "r") as file:
        history, bookmarks = file["history"], file.get("bookmarks", ())
        return SolverState(
            iteration=int(file["iter"][()].item()),
            learned_net=os.fsdecode(bytes(file["learned_net"][()])) if "learned_net" in file else "",
            current_step=int(file["current_step"][()].item()),
            history=[np.asarray(history[str(index)][()], np.float32) for index in range(len(history))],
            bookmarks=[bookmarks[str(rank)][()].tobytes() for rank in range(len(bookmarks))],
            bookmark_version=int(bookmarks.attrs["version"]) if bookmarks else BOOKMARK_VERSION,
        )
