#!/usr/bin/env bash
# Packages the crate for a later Cranelift, which `cargo package` cannot do in place: the sources
# are outside the manifest's folder.
#
#     package.sh 0.137 NEW_DIRECTORY [arguments of `cargo package`]
#
# The directory becomes a copy of the project with that manifest at its root. `cargo publish` works
# there too.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 VERSION NEW_DIRECTORY [arguments of cargo package]" >&2
    exit 2
fi
versions=$(cd "$(dirname "$0")" && pwd)
version=$1 copy=$2
shift 2
if [[ ! -f $versions/$version/Cargo.toml ]]; then
    echo "$versions has no manifest for Cranelift $version" >&2
    exit 2
fi

mkdir "$copy"
tar -C "$versions/../../.." --exclude=tests/fuzz --exclude='versions/0.*' -c \
    src runtime tests examples docs README.md LICENSE | tar -C "$copy" -x
sed 's|"\.\./\.\./\.\./\.\./|"|' "$versions/$version/Cargo.toml" >"$copy/Cargo.toml"
cp "$versions/$version/Cargo.lock" "$copy"
cd "$copy"
cargo package --locked --workspace "$@"
