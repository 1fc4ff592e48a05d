# For the scripts that use the crate as another project would. Source it at the project's root.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step() {
    echo "--- [${SECONDS}s] $*"
    "$@"
}

# The entries of a table in a manifest.
table() {
    sed -n "/^\[$2\]/,/^\$/{/^\[/!p}" "$1"
}

# A manifest's dev-dependencies and profile, for a project that has the given package with `cli`.
# With the manifest's lock file too, that project does not build Cranelift again.
as_in_the_tests() {
    local manifest=$1 package=$2
    cat <<END
$(table "$manifest" dev-dependencies)
[profile.dev]
$(table "$manifest" profile.dev)
[profile.dev.package."*"]
$(table "$manifest" 'profile.dev.package."\*"')
[profile.dev.package.$package]
opt-level = 0
END
}

# Starts a project, whose dependencies come from standard input.
new_project() {
    mkdir -p "$1/src"
    touch "$1/src/main.rs"
    printf '[package]\nname = "user"\nedition = "2024"\n[dependencies]\n' >"$1/Cargo.toml"
    cat >>"$1/Cargo.toml"
}

# Makes a repository of the files as they are now, committed or not.
new_repository() {
    mkdir "$1"
    tar --exclude=./target --exclude=./.git --exclude=./tests/fuzz/{target,corpus} \
        --exclude='versions/*/target' -c . | tar -C "$1" -x
    git -C "$1" init --quiet
    git -C "$1" add .
    git -C "$1" -c user.name=ci -c user.email=ci@example.invalid commit --quiet --message=Sources
}
