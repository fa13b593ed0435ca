"""The wheel format."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from caffe_cli.folders import make_folder
from caffe_core import replacing

EntryPoints = Mapping[str, Mapping[str, str]]
"""By group, and then by name."""


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    files: Mapping[str, bytes]
    entry_points: EntryPoints
    requires: Sequence[str]
    about: Sequence[tuple[str, str]] = ()
    """Further fields of the metadata."""
    licences: Mapping[str, bytes] = field(default_factory=dict)
    """By their paths within the metadata's folder."""
    tag: str = "py3-none-any"

    def marked(self, word: str) -> Self:
        """With a digest of the contents in its version, since pip keeps an installed package of the same version."""
        contents = sorted((name, _digest(data)) for name, data in self._contents().items())
        digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:8]
        return replace(self, version=f"{public(self.version)}+{word}{digest}")

    def write(self, folder: Path) -> Path:
        """The same contents always give the same bytes."""
        contents, record = self._contents(), io.StringIO()
        rows = [(name, f"sha256={_digest(data)}", len(data)) for name, data in contents.items()]
        csv.writer(record, lineterminator="\n").writerows([*rows, (self._info("RECORD"), "", "")])
        contents[self._info("RECORD")] = record.getvalue().encode()
        make_folder(folder)
        path = folder / f"{self._stem}-{self.tag}.whl"
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name, data in contents.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=1)
        return path

    @property
    def _stem(self) -> str:
        return f"{re.sub(r'[-_.]+', '_', self.name).lower()}-{self.version}"

    def _info(self, name: str) -> str:
        return f"{self._stem}.dist-info/{name}"

    def _contents(self) -> dict[str, bytes]:
        identity = [("Metadata-Version", "2.4"), ("Name", self.name), ("Version", self.version)]
        purity = ("Root-Is-Purelib", str(self.tag.endswith("-any")).lower())
        sections = (
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in self.entry_points.items()
        )
        info = {
            **self.licences,
            "METADATA": _headers(*identity, *self.about, *(("Requires-Dist", each) for each in self.requires)),
            "WHEEL": _headers(("Wheel-Version", "1.0"), ("Generator", "caffe-cli"), purity, ("Tag", self.tag)),
            "entry_points.txt": "\n".join(sections).encode(),
        }
        return {**dict(sorted(self.files.items())), **{self._info(name): data for name, data in info.items()}}


def public(version: str) -> str:
    """Without the local part, which a requirement need not name."""
    return version.partition("+")[0]


def _headers(*fields: tuple[str, str]) -> bytes:
    return "".join(f"{name}: {' '.join(value.split())}\n" for name, value in fields).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
