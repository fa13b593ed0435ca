import random
from pathlib import Path

import lmdb
import pytest

from caffe_core import FileError
from caffe_data_layers.databases.reading import LMDB


def written(path, count, largest):
    """Records that the LMDB library stores over several transactions, with a deletion in each."""
    generator, records = random.Random(0), {}
    with lmdb.open(str(path), map_size=1 << 26, sync=False) as database:
        for _ in range(3):
            with database.begin(write=True) as transaction:
                for _ in range(count):
                    key = generator.randbytes(generator.randint(8, 200))
                    records[key] = generator.randbytes(generator.choice([0, 1, 50, 2000, largest]))
                    transaction.put(key, records[key])
                transaction.delete(records.popitem()[0])
    return records


@pytest.mark.parametrize("count", [1, 2, 1000])
def test_reads_what_the_library_wrote(count, tmp_path):
    records, database = written(tmp_path, count, 9000), LMDB(tmp_path)
    assert list(zip(database.keys(), database.values(), strict=True)) == sorted(records.items())
    assert list(database.look_up(list(records))) == list(records.values())


def test_a_damaged_file_is_read_or_refused_and_loses_no_record(tmp_path):
    records, refusals = written(tmp_path, 8, 5000), 0
    whole, file = Path(tmp_path, "data.mdb").read_bytes(), tmp_path / "damaged.mdb"
    # The head of each page, and the end, where its nodes are.
    for position in (page + at for page in range(8192, len(whole), 4096) for at in (*range(24), *range(4072, 4096))):
        file.write_bytes(whole[:position] + b"\xff\x7f" + whole[position + 2 :])
        try:
            assert len(list(LMDB(file).values())) == len(records)
        except FileError:
            refusals += 1
    assert refusals > 10  # most bytes are values, or on pages that are no longer used
