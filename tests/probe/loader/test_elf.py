"""The ELF reader: against pyelftools, and on broken files."""

import random

import pytest
from elftools.elf.elffile import ELFFile

from rankdoctor.probe.loader import ElfError, FileSystem, read_elf
from rankdoctor.probe.loader.process import Process
from rankdoctor.probe.loader.symbols import gnu_hash
from tests.probe.loader.workshop import NATIVE, Workshop, call


def assert_agrees_with_pyelftools(path):
    elf = read_elf(str(path))
    with open(path, "rb") as file:
        oracle = ELFFile(file)
        tags = list(oracle.get_section_by_name(".dynamic").iter_tags())
        for field in ("soname", "rpath", "runpath"):
            assert getattr(elf, field) == next((getattr(tag, field) for tag in tags if hasattr(tag, field)), None)
        assert elf.needed == [tag.needed for tag in tags if hasattr(tag, "needed")]
        assert elf.interpreter == next((each.get_interp_name() for each in oracle.iter_segments("PT_INTERP")), None)
        assert elf.bits == oracle.elfclass
        needs = [
            (library.name, version.name)
            for section in oracle.iter_sections("SHT_GNU_verneed")
            for library, versions in section.iter_versions()
            for version in versions
        ]
        assert [(question.file, question.name) for question in elf.version_needs.values()] == needs
        symbols = [each for each in oracle.get_section_by_name(".dynsym").iter_symbols() if each.name]
    undefined = [each.name for each in symbols if each["st_shndx"] == "SHN_UNDEF"]
    defined = {each.name for each in symbols if each["st_shndx"] != "SHN_UNDEF"}
    assert [each.name.decode() for each in elf.symbols.references] == undefined
    assert {name for name in [*defined, *undefined, "no_such_name"] if elf.defines(name)} == defined


def sample(shop, style="gnu"):
    needs = {"libb.so": ["g@V1", "v_b@V2"], "libd.so": ["h"]}
    defines = ["f@A1", "f@@!A0", "v_a@A1"]
    return shop.library("liba.so", needs, defines=defines, rpath="/r", runpath="/u", flags=[f"--hash-style={style}"])


@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6", "libgcc_s.so.1"])
def test_system_libraries(name):
    process = Process({}, "/")
    process.start("/bin/sh")
    assert_agrees_with_pyelftools(process.dlopen(name).path)


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_each_hash_style(shop, style):
    assert_agrees_with_pyelftools(sample(shop, style))


def test_a_program_and_a_library_that_exports_nothing(shop):
    assert_agrees_with_pyelftools(shop.program(needs={"liba.so": ["f@V1"]}, rpath="/r"))
    assert_agrees_with_pyelftools(shop.library("liba.so", uses=["f", "v_a"], flags=["--hash-style=gnu"]))


def test_another_machine(tmp_path, arm_tools):
    path = sample(Workshop(tmp_path, arm_tools))
    assert_agrees_with_pyelftools(path)
    assert read_elf(str(path)).machine == 183


@pytest.mark.skipif(NATIVE != "x86_64", reason="needs an assembler for i386")
def test_32_bits(shop):
    source = shop.path("a.s")
    source.write_text(".data\n.globl v_a\n.type v_a,@object\n.size v_a,4\nv_a: .long 9\n.long other\n")
    call("as", "--32", source, "-o", shop.path("a.o"))
    call("ld", "-melf_i386", "-shared", "-soname", "liba.so", shop.path("a.o"), "-o", shop.path("liba.so"))
    assert_agrees_with_pyelftools(shop.path("liba.so"))
    assert read_elf(shop.spell("@/liba.so")).data("v_a") == b"\x09\0\0\0"


def test_section_headers_are_not_needed(shop):
    path = sample(shop)
    shop.patch(path, 40, bytes(8))
    shop.patch(path, 58, bytes(6))
    elf = read_elf(str(path))
    assert (elf.needed, elf.imports("h"), elf.imports("f")) == (["libb.so", "libd.so"], True, False)
    assert (elf.data("v_a"), elf.data("absent")) == ((7).to_bytes(8, "little"), None)


def test_text_is_found_across_a_block_boundary(shop):
    path = sample(shop)
    shop.patch(path, (1 << 20) - 3, b"needle")
    assert (read_elf(str(path)).contains(b"needle"), read_elf(str(path)).contains(b"thread")) == (True, False)


@pytest.mark.parametrize("length", [0, 1, 17, 600, 601, 5000])
def test_the_hash_is_the_usual_one(length):
    name, value = random.Random(length).randbytes(length), 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    assert gnu_hash(name) == value


def test_a_changed_file_is_read_again(shop):
    path = str(shop.library("liba.so"))
    assert read_elf(path) is read_elf(path)
    shop.library("liba.so", ["libb.so"])
    assert read_elf(path).needed == ["libb.so"]


def test_every_truncation_of_the_loaded_part_is_an_error(shop):
    whole = sample(shop).read_bytes()
    with open(shop.path("liba.so"), "rb") as file:
        end = max(each["p_offset"] + each["p_filesz"] for each in ELFFile(file).iter_segments("PT_LOAD"))
    for size in [*range(0, end, 61), end - 1]:
        shop.path("cut.so").write_bytes(whole[:size])
        with pytest.raises(ElfError, match=r"truncated|empty"):
            read_elf(shop.spell("@/cut.so"), FileSystem())


def test_a_truncated_library_or_program_is_a_fault(shop):
    library, program = shop.library("liba.so"), shop.program(needs=["liba.so"], runpath="@")
    for path in (library, program):
        path.write_bytes(path.read_bytes()[:2000])
        (fault,) = shop.process().start(str(program)).faults
        assert (fault["kind"], fault["path"], fault["detail"]) == ("unusable", str(path), "it is truncated")


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_corruption_raises_nothing_but_elf_error(shop, style):
    whole = sample(shop, style).read_bytes()
    shop.library("lib/libb.so", defines=["g@V1", "v_b@V2"])
    shop.library("lib/libd.so", {"liba.so": ["f@A1"]}, defines=["h"])
    shop.program()
    places = [at + step for at, byte in enumerate(whole) if byte for step in (0, 1, 3)]
    chance, refused = random.Random(style), 0
    for round_ in range(700):
        data = bytearray(whole + bytes(4))
        for at in chance.sample(places, chance.randint(1, 6)):
            data[at] = chance.choice([0, 0xFF, 0x7F, chance.randrange(256)])
        path = shop.path(f"broken/{round_}.so")
        path.write_bytes(data)
        try:
            elf = read_elf(str(path))
            elf.defines("f"), elf.imports("g"), elf.data("v_a"), elf.symbols.relocations()
        except ElfError:
            refused += 1
        process = shop.process(LD_LIBRARY_PATH="@/lib")
        process.start("bin/main")
        process.dlopen(str(path), keep=True)
        process.defining("f")
    assert 50 < refused < 650
