import os
import random
import re

import pytest
from engine_support import Build, cache_files, write_project

from gpubuild.engine.cache import upkeep
from gpubuild.engine.cache.compression import PIECE_BYTES, SMALLEST_BYTES
from gpubuild.engine.cache.store import LostBlob, Store, cache_dir
from gpubuild.engine.step import Blob, digest_of
from gpubuild.environment import Environment

LINES = b"".join(b"inline int function_%d(int x);\n" % number for number in range(80_000))


@pytest.fixture
def cache():
    return cache_dir(Environment.current())


@pytest.fixture
def store(cache, tmp_path):
    return Store(cache, tmp_path)


@pytest.mark.parametrize("edge", [1, SMALLEST_BYTES, PIECE_BYTES, 2 * PIECE_BYTES])
@pytest.mark.parametrize("offset", [-1, 0, 1])
@pytest.mark.parametrize("start", [b"", b"\0"], ids=["text", "binary"])
def test_what_was_put_is_read_by_another_store(cache, store, edge, offset, start):
    data = (start + LINES)[: edge + offset]
    blob = Blob(digest_of(data), len(data))
    assert not store.has(blob)
    assert store.put(data) == blob
    assert Store(cache).has(blob) and Store(cache).read(blob) == data


def test_text_shrinks_and_an_edit_at_its_end_adds_one_piece(cache, store):
    store.put(LINES)
    first = upkeep.usage(cache)
    assert first.bytes == store.bytes_added == store.bytes_used < len(LINES) / 5
    edited = store.put(LINES + b"int main();\n")
    assert upkeep.usage(cache).files == first.files + 2  # the last piece, and the list
    assert Store(cache).read(edited) == LINES + b"int main();\n"


@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_bytes(path.read_bytes()[:70] + b"?" + path.read_bytes()[71:]),
    ],
    ids=["trimmed", "emptied", "truncated", "altered"],
)
def test_damage_to_any_file_of_a_text_is_noticed_and_mended(cache, store, damage):
    blob = store.put(LINES)
    for path in [*cache_files("blobs"), *cache_files("records")]:
        damage(path)
        with pytest.raises(LostBlob):
            Store(cache).read(blob)
        assert not store.has(blob)
        assert Store(cache).read(store.put(LINES)) == LINES


def test_a_new_text_that_shares_damaged_pieces_is_never_misread(cache, store, tmp_path):
    store.put(LINES)
    for path in cache_files("blobs"):
        path.write_bytes(b"?" + path.read_bytes())
    edited = LINES + b"int main();\n"
    blob = store.put(edited)
    assert store.read(blob) == edited
    later = Store(cache, tmp_path)
    with pytest.raises(LostBlob):
        later.read(blob)
    later.suspect_damage()  # as a build does before it starts again
    assert not later.has(blob)
    assert Store(cache).read(later.put(edited)) == edited


def test_texts_with_the_same_headers_share_pieces_wherever_those_start(cache, store):
    headers = b"".join(b'# %d "a.h"\nint function_%d();\n' % (n, n) for n in range(0, 999_999, 7))
    store.put(headers)
    first = store.bytes_added
    other = b'# 1 "other.cpp"\n' + headers
    assert Store(cache).read(store.put(other)) == other
    assert store.bytes_added - first < first / 5


def test_pieces_under_each_others_names_are_not_read(cache, store):
    blob = store.put(LINES)
    first, second, _ = cache_files("blobs")
    first.write_bytes(second.read_bytes())
    with pytest.raises(LostBlob):
        Store(cache).read(blob)


@pytest.mark.parametrize("data", [LINES[:9000], LINES], ids=["short", "long"])
def test_a_release_without_compression_can_share_the_folder(cache, store, data):
    """It takes the file that is named by a blob's digest for the content, or else deletes it."""
    blob = store.put(data)
    plain = cache / "v1/blobs" / blob.digest[:2] / blob.digest
    assert not plain.exists()
    upkeep.trim(cache, 0)
    assert not cache_files("blobs")
    plain.parent.mkdir(exist_ok=True)
    plain.write_bytes(data)
    assert store.has(blob) and store.read(blob) == data
    assert store.put(data) == blob and cache_files("blobs") == [plain]


def test_a_hit_keeps_every_piece_from_being_trimmed(cache, store):
    blob = store.put(LINES)
    room = store.bytes_used
    for path in [*cache_files("blobs"), *cache_files("records")]:
        os.utime(path, (0, 0))
    other = store.put(b"other")
    os.utime(cache / "v1/blobs" / other.digest[:2] / other.digest, (1, 1))
    assert store.has(blob)
    upkeep.trim(cache, room)
    assert Store(cache).read(blob) == LINES and not store.has(other)


@pytest.mark.follows("set GPUBUILD_CACHE_SIZE={enough}M")
def test_a_build_that_does_not_fit_says_what_would_do(work, monkeypatch):
    write_project(work)
    work.write("a.cpp", f'const char* text = "{random.Random(0).randbytes(99_000).hex()}";')
    work.write("b.cpp", "int a() { return 1; }\nint b() { return 10; }")
    monkeypatch.setenv("GPUBUILD_CACHE_SIZE", "300K")
    (warning,) = Build(work).notes
    monkeypatch.setenv(*re.search(r"fix: set (\w+)=(\w+)", warning).groups())
    refill = Build(work)
    assert refill.ran and not refill.notes
    assert not Build(work).ran and work.call("out.so") == 11
