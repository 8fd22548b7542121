#!/usr/bin/env python3
"""Checks the format of the cross-built helpers and, given a controller, that it holds them all.

usage: check_helpers.py FOLDER [CONTROLLER]
"""

import hashlib
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

ELF_MACHINES = {"linux-x86_64": 62, "linux-aarch64": 183}
MACH_CPUS = {"macos-x86_64": 0x01000007, "macos-aarch64": 0x0100000C}
PT_INTERP = 3
LC_LOAD_DYLIB, LC_CODE_SIGNATURE, LC_BUILD_VERSION = 0xC, 0x1D, 0x32
CS_ADHOC, CS_SHA256 = 0x2, 2


class Defect(Exception):
    pass


def require(holds: bool, defect: str) -> None:
    if not holds:
        raise Defect(defect)


def check_elf(file: bytes, machine: int) -> str:
    require(file[:4] == b"\x7fELF" and struct.unpack_from("<H", file, 18) == (machine,), "wrong format or CPU")
    table, size, count = struct.unpack_from("<Q14xHH", file, 32)
    segments = [struct.unpack_from("<I", file, table + index * size)[0] for index in range(count)]
    require(PT_INTERP not in segments, "linked dynamically")
    # A static program that looks up an account loads the node's NSS modules, and crashes in them.
    require(b"/etc/nsswitch.conf" not in file, "uses glibc's name service")
    return "static, no NSS"


def load_commands(file: bytes, kind: int) -> Iterator[bytes]:
    (count,) = struct.unpack_from("<I", file, 16)
    offset = 32
    for _ in range(count):
        found, size = struct.unpack_from("<II", file, offset)
        if found == kind:
            yield file[offset : offset + size]
        offset += size


def check_mach_o(file: bytes, cpu: int) -> str:
    require(struct.unpack_from("<II4xI", file) == (0xFEEDFACF, cpu, 2), "wrong format or CPU")
    systems = [struct.unpack_from("<II", command, 8) for command in load_commands(file, LC_BUILD_VERSION)]
    require(systems == [(1, 12 << 16)], "not built for macOS 12")
    libraries = {command[24:].rstrip(b"\0") for command in load_commands(file, LC_LOAD_DYLIB)}
    require(libraries == {b"/usr/lib/libSystem.B.dylib"}, f"links {libraries}")
    return f"macOS 12, libSystem only, signed ad hoc ({check_signature(file)} pages match)"


def check_signature(file: bytes) -> int:
    """Recomputes the hashes that the kernel checks as it loads each page."""
    command = next(load_commands(file, LC_CODE_SIGNATURE), b"")
    require(command != b"", "not signed")
    start, size = struct.unpack_from("<II", command, 8)
    require(start + size == len(file), "data follows the signature")
    magic, slot, offset = struct.unpack_from(">I8xII", file, start)
    directory = file[start + offset :]
    inner_magic, flags, hashes, pages, limit, algorithm, page_bits = struct.unpack_from(">I8xII8xIIxBxB", directory)
    require((magic, slot, inner_magic) == (0xFADE0CC0, 0, 0xFADE0C02), "no code directory")
    require(flags & CS_ADHOC != 0 and algorithm == CS_SHA256 and limit == start, "not an ad hoc signature of the whole")
    code, page = file[:limit], 1 << page_bits
    computed = b"".join(hashlib.sha256(code[at : at + page]).digest() for at in range(0, limit, page))
    require(computed == directory[hashes : hashes + 32 * pages], "changed after it was signed")
    return len(computed) // 32


def main(folder: Path, controller: Path | None) -> None:
    for check, platforms in [(check_elf, ELF_MACHINES), (check_mach_o, MACH_CPUS)]:
        for platform, cpu in platforms.items():
            file = (folder / f"gpuyard-helper-{platform}").read_bytes()
            try:
                require(controller is None or file in controller.read_bytes(), f"not inside {controller}")
                print(f"{platform}: {len(file)} bytes, {check(file, cpu)}")
            except Defect as defect:
                sys.exit(f"{platform}: {defect}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
