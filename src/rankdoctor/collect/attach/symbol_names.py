"""Turns the symbols in native stacks into the names that the source code uses."""

import ctypes
import re
from functools import cache

# Compilers add these to the copies and pieces that they make of a function.
_CLONE_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias|__uniq)(\.\d+)?)+$|\.\d+$")
# A procedure in a module, as gfortran, Intel Fortran and LLVM flang name it.
_MODULE_PROCEDURE = re.compile(r"__([a-z]\w*?)_MOD_(\w+)|([a-z]\w*?)_mp_(\w+)_|_QM([a-z0-9_]+)P([a-z0-9_]+)")
# MPI's Fortran bindings have an alias for each compiler's convention.
_FORTRAN_MPI = re.compile(r"p?mpi_([a-z0-9_]+?)(?:_f08(?:ts)?)?_*|P?MPI_([A-Z0-9_]+)")


def readable(symbol: str, library: str | None = None) -> str:
    """Return a function's name: `solver::Grid::exchange` for its C++ symbol, `halo::swap` for `__halo_MOD_swap`.

    C++ parameters and template arguments are left out. Other names, Python's included, are returned as they are.
    In MPI's own `library`, a Fortran binding gets the standard's spelling; a program's `mpi_setup_` does not.
    """
    name = _CLONE_SUFFIX.sub("", symbol) if "+0x" not in symbol else symbol
    if name.startswith("_Z"):
        return _without_signature(_demangle(name))
    if name in ("MAIN__", "_QQmain"):
        return "main program"
    if found := _MODULE_PROCEDURE.fullmatch(name):
        return "::".join(filter(None, found.groups()))
    if re.search(r"/lib\w*mpi[^/]*$", library or "") and (found := _FORTRAN_MPI.fullmatch(name)):
        return "MPI_" + (found[1] or found[2]).capitalize()
    return name


@cache
def _demangle(symbol: str) -> str:
    """Ask the C++ runtime, and return the symbol itself if that cannot read it or is not installed."""
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return symbol
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = demangle(symbol.encode(), None, None, None)
    if not text:
        return symbol
    name = ctypes.string_at(text).decode(errors="replace")
    runtime.free(ctypes.c_void_p(text))
    return name


def _without_signature(name: str) -> str:
    """Remove the return type, parameters, template arguments and qualifiers from a demangled name."""
    name = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", name)
    kept, depth = "", 0
    for token in re.findall(r"\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| [\w:]+)|->|.", name):
        if token in ("(", "<"):
            depth += 1
        elif token in (")", ">"):
            depth -= 1
        elif depth == 0:
            kept += token
    kept = re.sub(r" (const|volatile|&&?)(?= |::|$)", "", kept).strip()
    return re.split(r"(?<!operator) ", kept)[-1] or name
