"""Every form of one image gives the same files and settings."""

import gzip
import io
import json
import shutil
import struct
import subprocess
import tarfile

import pytest

from rankdoctor.images import ImageError, on_disk, open_image
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.loader import read_elf
from tests.images.roots import SETTINGS, archive, layout_of, listing, text, write
from tests.support import images, require


def run(*argv):
    require.programs(argv[0])
    subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.DEVNULL)


def squashed(root, path, *options):
    run("mksquashfs", root, path, "-processors", "1", *options)
    return path


def as_sif(squashfs, path, system=1):
    """With the header and descriptors that Apptainer 1.4 writes."""
    header = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\x0001\x0002\0".ljust(88, b"\0") + struct.pack("<qq", 2, 4096)
    definition = struct.pack("<i?", 0x4001, True).ljust(585, b"\0")
    partition = struct.pack("<i?12xq", 0x4004, True, 8192).ljust(201, b"\0") + struct.pack("<ii376x", system, 2)
    path.write_bytes((header.ljust(4096, b"\0") + definition + partition).ljust(8192, b"\0") + squashfs.read_bytes())
    return path


def settings(image):
    return {name: getattr(image, name) for name in SETTINGS}


def saved_by_skopeo(layout, saved):
    run(
        "skopeo", "--insecure-policy", "--override-arch=amd64", "copy", f"oci:{layout}", f"docker-archive:{saved}:a/b:1"
    )


def saved_like_docker(layout, saved):
    """The first platform, as `docker save` wrote it before release 25."""
    manifest = images.read_blob(layout, images.read_blob(layout, images.top(layout))["manifests"][0])
    blobs = [
        images.blob_path(layout, each["digest"]).read_bytes() for each in (manifest["config"], *manifest["layers"])
    ]
    layers = {f"{at:064x}/layer.tar": gzip.decompress(blob) for at, blob in enumerate(blobs[1:])}
    entry = {"Config": "config.json", "RepoTags": ["a/b:1"], "Layers": list(layers)}
    with tarfile.open(saved, "w") as tar:
        for name, data in {**layers, "config.json": blobs[0], "manifest.json": json.dumps([entry]).encode()}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize("save", [saved_like_docker, pytest.param(saved_by_skopeo, marks=pytest.mark.thorough)])
def test_all_forms_agree(root, layout, tmp_path, cache, save):
    run("tar", "-C", layout, "-cf", tmp_path / "oci.tar", ".")
    save(layout, saved := tmp_path / "saved.tar")
    run("gzip", "-1k", saved)
    untagged = write(tmp_path / "untagged", {"index.json": '{"schemaVersion": 2, "manifests": null}'})
    run("tar", "-C", untagged, "-xf", saved)
    run("tar", "-C", root, "-czf", tmp_path / "exported", ".")
    sqsh = squashed(root, tmp_path / "root.sqsh", "-comp", "lzo", "-noD")  # as enroot packs it
    configured = [
        layout,
        f"oci:{layout}:latest",
        tmp_path / "oci.tar",
        saved,
        f"{saved}:a/b:1",
        f"{saved}.gz",
        untagged,
    ]
    bare = [root, tmp_path / "exported", sqsh, as_sif(sqsh, tmp_path / "root.sif")]
    expected = listing(open_image(str(root))[0].files)
    assert expected["/opt/current"] == "/opt/nccl"
    for reference in configured + bare:
        shutil.rmtree(cache, ignore_errors=True)
        assert on_disk(str(reference))
        (image,) = open_image(str(reference), ["linux/amd64"])
        assert (image.name, image.platform) == (str(reference), "linux/amd64")
        assert listing(image.files) == expected, reference
        assert image.configured == (reference in configured) == (settings(image) == SETTINGS)
        assert (text(image.files, "/etc/os-release"), text(image.files, "/etc/empty")) == ("NAME=small\n", "")
        assert read_elf("/opt/current/lib/libnccl.so.2", image.files).defines("ncclGetUniqueId")


def test_the_bulk_of_a_library_is_not_kept(root, layout, cache):
    open_image(str(layout), ["amd64"])
    assert (root / "opt/nccl/lib/libnccl.so.2").stat().st_size > 3 << 20
    libc = (root / "lib/x86_64-linux-gnu/libc.so.6").stat().st_size
    assert sum(each.stat().st_size for each in cache.iterdir()) < libc + (1 << 20)


def test_platforms(layout, tmp_path):
    def platforms(reference, *wanted):
        return [(each.platform, read_elf("/bin/sh", each.files).machine) for each in open_image(str(reference), wanted)]

    assert platforms(layout) == [("linux/amd64", 62), ("linux/arm64", 183)]
    assert platforms(layout, "linux/arm64/v8", "aarch64") == [("linux/arm64", 183)]
    assert platforms(layout, "linux/arm64/8", "linux/amd64/v3") == [("linux/arm64", 183), ("linux/amd64", 62)]
    with pytest.raises(ImageError, match="not built for linux/ppc64le, only for linux/amd64, linux/arm64"):
        platforms(layout, "linux/ppc64le")

    # `docker save` from version 25: buildx's whole index, with the parts of the one platform that was pulled.
    partial = shutil.copytree(layout, tmp_path / "partial")
    index = images.read_blob(partial, images.top(partial))
    images.blob_path(partial, index["manifests"][0]["digest"]).unlink()
    attestation = images.add_blob(partial, {"layers": []}, "application/vnd.oci.image.manifest.v1+json")
    index["manifests"].append(attestation | {"platform": {"os": "unknown", "architecture": "unknown"}})
    model = attestation | {"artifactType": "application/vnd.example.model", "platform": {"architecture": "arm64"}}
    index["manifests"][:0] = [images.add_blob(partial, b"<notes/>", "application/xml"), model]
    images.set_top(partial, images.add_blob(partial, index, images.INDEX))
    (partial / "manifest.json").write_text("[]")
    assert platforms(partial) == [("linux/arm64", 183)]


def test_a_layout_with_several_images_needs_a_name(tmp_path):
    entries = []
    for name in ("old", "new"):
        layout = layout_of(tmp_path / "oci", archive(("etc/which", name)))
        entries.append(images.top(layout) | {"annotations": {"org.opencontainers.image.ref.name": name}})
    (tmp_path / "oci/index.json").write_text(json.dumps({"manifests": entries}))
    assert text(open_image(f"{layout}:new")[0].files, "/etc/which") == "new"
    with pytest.raises(ImageError, match=r"several images \(`new`, `old`\); add `:NAME`"):
        open_image(layout)
    with pytest.raises(ImageError, match="no image called `newer`, only `new`, `old`"):
        open_image(f"{layout}:newer")


def test_enroot_keeps_its_settings_in_files(tmp_path):
    script = (
        "# exec label\ncd \"/work\" && unset OLDPWD || exit 1\nif [ $# -gt 0 ]; then\n    exec '/bin/sh' '-c' \"$@\"\n"
    )
    script += "else\n    exec '/bin/sh' '-c' 'echo it'\\''s'\nfi\n"
    odd = {"opt/a -> b": "arrow", "opt/*": "star", "opt/-d é": "dash"}
    root = write(
        tmp_path / "root", {"etc/rc": script, "etc/environment": "PATH=/opt/app/bin:/bin\nNOTE=a=b, c\n"} | odd
    )
    (root / "opt/c -> d").symlink_to("a -> b")
    (image,) = open_image(str(squashed(root, tmp_path / "x.sqsh")))
    assert image.configured and settings(image) == SETTINGS
    assert {path: text(image.files, path) for path in odd} == odd
    assert text(image.files, "/opt/c -> d") == "arrow"


def test_apptainer_keeps_its_settings_in_scripts(tmp_path):
    scripts = {
        "env/10-docker2singularity.sh": 'export PATH="/bin"\nexport LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-"/a"}"\n',
        "env/90-environment.sh": """
            # export COMMENT=1
            MPI=/opt/mpi; export PATH="$MPI/bin:$PATH" QUOTED='$a b'
            export LD_LIBRARY_PATH=${MPI}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
            export COMPUTED=$(hostname)
            if [ -d /x ]; then
                export PERHAPS=1
            fi
            export AFTER=2""",
        "env/99-base.sh": 'LD_LIBRARY_PATH="/.singularity.d/libs"',
        "runscript": """#!/bin/sh\nOCI_ENTRYPOINT='"/bin/sh" "-c"'\nOCI_CMD='"echo it'"'"'s"'\n""",
    }
    root = write(tmp_path / "root", {"etc/hosts": ""} | {f".singularity.d/{k}": v for k, v in scripts.items()})
    (image,) = open_image(str(root))
    assert UNKNOWN in image.env.pop("COMPUTED") and UNKNOWN in image.env.pop("PERHAPS")
    known = {"PATH": "/opt/mpi/bin:/bin", "LD_LIBRARY_PATH": "/opt/mpi/lib:/a", "MPI": "/opt/mpi", "QUOTED": "$a b"}
    assert image.env == known | {"AFTER": "2"}
    assert (image.entrypoint, image.cmd) == (SETTINGS["entrypoint"], SETTINGS["cmd"])

    write(root, {".singularity.d/env/91-environment.sh": ". /opt/conda/bin/activate train"})
    assert open_image(str(root))[0].env["PATH"] == f"{UNKNOWN}:/opt/mpi/bin:/bin"


def test_what_is_no_image_gets_a_message(layout, tmp_path, monkeypatch):
    sqsh = squashed(write(tmp_path / "root", {"etc/a": "a"}), tmp_path / "whole.sqsh")
    run("tar", "-C", layout, "-cf", tmp_path / "oci.tar", ".")
    write(
        tmp_path,
        {
            "empty.tar": "",
            "Dockerfile": "FROM scratch\n",
            "cut.sqsh": sqsh.read_bytes()[:150],
            "cut.sif": as_sif(sqsh, tmp_path / "cut.sif").read_bytes()[:95],
            "cut.tar": (tmp_path / "oci.tar").read_bytes()[:300_000],
            "bad/index.json": "{",
            "project/train.py": "",
        },
    )
    as_sif(sqsh, tmp_path / "encrypted.sif", system=5)
    expected = {
        "absent.sqsh": "No such file or directory",
        "empty.tar": "not a tar archive",
        "Dockerfile": "not a tar archive",
        "cut.sqsh": "truncated or damaged",
        "cut.sif": "SIF header is truncated",
        "cut.tar": "truncated or damaged",
        "encrypted.sif": "no plain squashfs root",
        "bad": "`index.json` is damaged",
        "project": "neither an OCI layout nor a root directory",
    }
    for name, message in expected.items():
        with pytest.raises(ImageError, match=f"^cannot read the image `{tmp_path / name}`: .*{message}"):
            open_image(str(tmp_path / name))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "Dockerfile"))
    with pytest.raises(ImageError, match="set XDG_CACHE_HOME"):
        open_image(str(layout))


def test_a_name_on_disk_only_if_it_can_be_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"pytorch/Dockerfile": ""}))
    assert all(map(on_disk, ["pytorch", "absent.sqsh", "./absent", "/absent", "oci:absent"]))
    assert not any(map(on_disk, ["pytorch:24.01", "ubuntu", "docker://pytorch", "registry.example#team/train:1"]))
