#!/bin/sh
# The command that made the objects in this directory, with cranelift-sjlj 0.1.0.
set -eu
cd "$(dirname "$0")"
for architecture in x86_64 aarch64; do
    for model in direct personality abort; do
        cargo run --quiet --all-features -- compile library.clif --cleanup 9 --model $model \
            --target $architecture-unknown-linux-gnu -o $architecture-$model.o
        cargo run --quiet --all-features -- compile library.clif --cleanup 9 --model $model \
            --target $architecture-apple-darwin -o macos_$architecture-$model.o
    done
done
for model in direct personality abort; do
    cargo run --quiet --all-features -- compile library.clif --cleanup 9 --model $model \
        --target x86_64-pc-windows-msvc -o msvc-$model.o
done
