"""Layers are laid over each other as umoci unpacks them, and damaged ones are refused."""

import errno
import gzip
import io
import json
import os
import random
import subprocess
import tarfile

import pytest

from rankdoctor.images import ImageError, NotKept, open_image
from tests.images.roots import archive, layout_of, listing, text
from tests.support import images, require

LOWER = archive(
    ("etc",), ("etc/gone", "1"), ("etc/kept", "22"), ("etc/replaced", "333"), ("etc/twin", "=", "etc/replaced"),
    ("opt",), ("opt/old",), ("opt/old/a", "a"), ("opt/emptied",), ("opt/emptied/b", "b"), ("opt/becomes-file/c", "c"),
    ("opt/becomes-directory", "d"), ("usr/lib/libx.so.1.2", "x"), ("lib", "->", "usr/lib"),
    ("opt/was-link", "->", "/etc"),
)  # fmt: skip
UPPER = archive(
    ("etc/.wh.gone", ""), ("etc/replaced", "4444"), ("opt/.wh.old", ""), ("opt/emptied/new", "new"),
    ("opt/emptied/.wh..wh..opq", ""), ("opt/becomes-file", "file"), ("opt/becomes-directory",), ("opt/was-link",),
    ("opt/was-link/.wh..wh..opq", ""), ("./lib/libx.so.1", "->", "libx.so.1.2"), ("etc/third", "=", "etc/kept"),
    ("opt/" + "long" * 50 + "/données", "é"),
)  # fmt: skip


def files_of(directory, *blobs):
    (image,) = open_image(layout_of(directory, *blobs))
    return image.files


def test_the_tree_is_the_one_that_umoci_unpacks(tmp_path):
    files = files_of(tmp_path / "oci", LOWER, UPPER)
    images.umoci("unpack", "--rootless", "--image", f"{tmp_path}/oci:latest", tmp_path / "bundle")
    (unpacked,) = open_image(str(tmp_path / "bundle"))
    assert listing(files) == listing(unpacked.files)
    assert files.listdir("/etc") == ["kept", "replaced", "third", "twin"]
    assert files.listdir("/opt/emptied") == ["new"]
    assert [text(files, each) for each in ("/etc/twin", "/etc/replaced", "/lib/libx.so.1")] == ["333", "4444", "x"]
    assert files.stat("/etc/third").identity == files.stat("/etc/kept").identity != files.stat("/etc/twin").identity
    assert files.named("libx.so.1") == ["/usr/lib/libx.so.1"]


def test_compression_is_told_by_content(tmp_path):
    require.programs("zstd")
    zstd = subprocess.run(["zstd"], input=UPPER, capture_output=True, check=True).stdout
    zstd = b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstd  # a skippable frame
    in_parts = gzip.compress(LOWER[:700]) + gzip.compress(LOWER[700:])  # as eStargz is
    packed = files_of(tmp_path / "packed", in_parts, gzip.compress(b""), bytes(1024), zstd)
    assert listing(packed) == listing(files_of(tmp_path / "plain", LOWER, UPPER))


def test_paths_resolve_as_the_kernel_resolves_them(tmp_path):
    chance = random.Random(4)

    def path(most):
        return "/".join(chance.choices(["a", "b", "f", "l", "m", "..", "."], k=chance.randint(1, most)))

    # Deep enough that `..` does not reach the top, where the two differ.
    top = "/".join("t" * 30)
    members = [(f"{top}/{each}",) for each in ("a", "b", "a/a", "a/b")]
    members += [(f"{top}/{each}f", "text") for each in ("", "a/", "a/b/")]
    members += [(f"{top}/{directory}{name}", "->", path(2)) for directory in ("", "a/", "b/", "a/a/") for name in "lm"]
    members += [(f"{top}/a/b/l", "->", "l"), (f"{top}/a/b/m", "->", "../../b")]
    files = files_of(tmp_path / "oci", archive(*members))
    subprocess.run(["tar", "-xC", tmp_path], input=archive(*members), check=True)

    def outcome(status, realpath, name, prefix=""):
        try:
            status(name)
        except OSError as error:
            return error.errno
        return realpath(name).removeprefix(prefix)

    seen = set()
    for name in [f"/{top}/a/b/l", *(f"/{top}/{path(4)}" for _ in range(3000))]:
        real = outcome(os.stat, os.path.realpath, f"{tmp_path}{name}", str(tmp_path))
        assert outcome(files.stat, files.realpath, name) == real, name
        seen.add(real)
    assert {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, f"/{top}/a/b/f"} <= seen


def test_no_name_or_link_leads_out_of_the_image(tmp_path, cache):
    outside = tmp_path / "outside"
    outside.write_text("the machine's")
    layer = archive(
        ("etc/absolute", "->", str(outside)), ("etc/relative", "->", "../" * 20 + str(outside)),
        ("etc/hard", "=", str(outside)), ("../../above", "clamped"),
        ("etc/up", "->", "../../.."), ("etc/up/beyond", "too"),
    )  # fmt: skip
    files = files_of(tmp_path / "oci", layer)
    assert not any(map(files.exists, ("/etc/absolute", "/etc/relative", "/etc/hard")))
    assert (text(files, "/above"), text(files, "/beyond")) == ("clamped", "too")
    assert sorted(os.listdir(tmp_path)) == ["cache", "oci", "outside"]
    assert [each.suffix for each in cache.iterdir()] == [".pack"]

    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/absolute").symlink_to(outside)
    (tmp_path / "root/etc/relative").symlink_to("../../outside")
    (directory,) = open_image(str(tmp_path / "root"))
    assert directory.files.listdir("/etc") == ["absolute", "relative"]
    assert not any(map(directory.files.exists, ("/etc/absolute", "/etc/relative")))

    images.set_top(tmp_path / "oci", {"digest": "sha256:../../../outside", "size": 13})
    with pytest.raises(ImageError, match="which is not a SHA-256"):
        open_image(str(tmp_path / "oci"))


def test_content_that_was_not_kept_is_unknown_and_not_missing(tmp_path):
    files = files_of(tmp_path / "oci", archive(("data.json", "x" * 100_000), ("libx.so", "y" * 100_000)))
    assert files.stat("/data.json").size == 100_000
    with pytest.raises(NotKept):
        files.open("/data.json")
    with files.open("/libx.so") as file:
        assert file.read(64) == b"y" * 64
        with pytest.raises(NotKept):
            file.read()


def huge_header():
    entry = tarfile.TarInfo("x")
    entry.type, entry.size = tarfile.XHDTYPE, 1 << 32
    return entry.tobuf()


@pytest.mark.parametrize(
    "blob",
    [
        gzip.compress(LOWER)[:-60],
        gzip.compress(LOWER)[:40] + bytes(30) + gzip.compress(LOWER)[70:],
        b"\x28\xb5\x2f\xfd" + b"nonsense" * 20,
        LOWER[:512] + b"nonsense" * 64 + LOWER[1024:],
        LOWER[:700],
        archive(("etc/a", "x" * 5000))[:2048],
        archive(("etc/a.h", "x" * 5000))[:2048],
        b"<html>Please log in</html>",
        huge_header(),
    ],
    ids=["cut gzip", "bad gzip", "bad zstd", "bad header", "cut header", "cut file", "cut unread file", "page", "huge"],
)
def test_a_damaged_layer_is_refused_and_not_cached(tmp_path, cache, blob):
    with pytest.raises(ImageError, match=r"its layer sha256:\w+ is truncated or damaged"):
        files_of(tmp_path / "oci", blob)
    assert not list(cache.iterdir())


def test_every_part_must_match_its_digest(tmp_path, cache):
    layout = layout_of(tmp_path / "oci", LOWER)
    manifest = images.read_blob(layout, images.top(layout))
    layer, config = (images.blob_path(layout, each["digest"]) for each in (*manifest["layers"], manifest["config"]))
    layer.write_bytes(UPPER)
    with pytest.raises(ImageError, match=r"its layer \S+ does not match its digest"):
        open_image(layout)
    assert not list(cache.iterdir())
    layer.unlink()
    with pytest.raises(ImageError, match=r"its part `blobs/sha256/\w+` is missing"):
        open_image(layout)
    config.write_text(json.dumps({"architecture": "arm64"}))
    with pytest.raises(ImageError, match=r"its configuration \S+ does not match its digest"):
        open_image(layout)


def test_a_layer_is_read_once_unless_its_pack_is_damaged(tmp_path, cache):
    layout = layout_of(tmp_path / "oci", LOWER, UPPER)

    def read():
        steps = []
        (image,) = open_image(layout, progress=lambda *step: steps.append(step))
        return listing(image.files), steps[-1:]

    expected, last = read()
    assert last == [(f"{layout} (linux/amd64)", len(LOWER + UPPER), len(LOWER + UPPER))]
    assert read() == (expected, [])
    for damage, pack in zip(
        (lambda data: data[:5], lambda data: data.replace(b"etc", b"etd")), cache.iterdir(), strict=True
    ):
        pack.write_bytes(damage(pack.read_bytes()))
    assert read() == (expected, last)


def test_an_interrupted_read_leaves_nothing(tmp_path, cache):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_image(layout_of(tmp_path / "oci", LOWER, UPPER), progress=interrupt)
    assert not list(cache.iterdir())


def test_mutated_layers_are_read_or_refused(tmp_path):
    chance, outcomes = random.Random(7), set()
    for number in range(60):
        blob = io.BytesIO(UPPER)
        blob.seek(chance.randrange(9000))
        blob.write(chance.randbytes(chance.randint(1, 8)))
        try:
            outcomes.add(bool(listing(files_of(tmp_path / str(number), blob.getvalue()))))
        except ImageError:
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes
