"""A file that gpudash does not read is named for what it is, in the same words by everything that opens files."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile

import pytest

import gpudash
from gpudash.cli.export import export


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"x")
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("snapshot.pickle"))
    return content.getvalue()


FILES = {
    "a checkpoint that torch.save wrote": zipped("model/data.pkl"),
    "old torch.save format": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "a zip archive": zipped("snapshot.pickle"),
    "a tar archive": gzip.compress(tarred()),
    "export_memory_timeline": json.dumps([[1798540425559443, 1798540425566208], [[0, 0], [4, 0]]]).encode(),
}


@pytest.mark.parametrize("words", FILES)
def test_it_is_named(words, tmp_path):
    (path := tmp_path / "file").write_bytes(FILES[words])
    readers = (gpudash.load_snapshot, gpudash.load_trace, lambda path: gpudash.history(source=path))
    for read in (*readers, lambda path: export(path, tmp_path / "out.csv", overwrite=False)):
        with pytest.raises(gpudash.FileFormatError, match=words):
            read(path)
