#!/bin/sh
# Usage: make.sh DIRECTORY
#
# Writes stand-ins for the libraries of Visual C++ and the Windows SDK, with which `lld-link` can
# link programs for x86_64-pc-windows-msvc. MinGW supplies the imports, and Wine the C library.
set -eu
sources=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

mingw() {
    x86_64-w64-mingw32-gcc "-print-file-name=lib$1.a"
}

for name in advapi32 dbghelp kernel32 ntdll userenv ws2_32; do
    ln -sf "$(mingw $name)" $name.lib
done

for name in image program library random; do
    clang-16 --target=x86_64-pc-windows-msvc -O1 -Wall -Wextra -Werror -c "$sources/$name.c" -o $name.obj
done
for name in ntdll ucrtbase; do
    llvm-dlltool-16 -m i386:x86-64 -d "$sources/$name.def" -l more-$name.lib
done
rm -f msvcrt.lib legacy_stdio_definitions.lib
llvm-ar-16 qcsL msvcrt.lib image.obj program.obj library.obj more-*.lib "$(mingw ucrtbase)"
llvm-ar-16 qcs legacy_stdio_definitions.lib

# Rust's `std` imports from this, which Wine 8 lacks. Put the directory in WINEPATH.
lld-link-16 /dll /noentry /out:bcryptprimitives.dll random.obj advapi32.lib
