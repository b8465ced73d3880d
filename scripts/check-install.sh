#!/bin/sh
# Installs trimtab outside the checkout, from git and from the archive given, and tries each as a
# newcomer would. It also packages the crates. It checks the last commit, not the work tree.
set -eu
archive="$(realpath "$1")"
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
dev=""
trap '[ -z "$dev" ] || kill "$dev"; rm -rf "$work"' EXIT
unset KUBEBUILDER_ASSETS KUBECONFIG TRIMTAB_ENGINE
# Builds are kept from one check to the next. Tools are not, so that installing them is checked.
export CARGO_TARGET_DIR="$root/target/install-check" TRIMTAB_CACHE_DIR="$work/cache"
kubectl="$root/.tools/bin/kubectl"

# Waits until dev has printed a text.
dev_says() {
    until grep -q "$1" dev.log; do
        if ! kill -0 "$dev" || grep -q "Save a file" dev.log; then cat dev.log && exit 1; fi
        sleep 0.1
    done
}

try() {
    trimtab="$1"
    echo "== $trimtab"
    cd "$(mktemp -d -p "$work")"
    "$trimtab" new hello
    cd hello
    cargo test --quiet
    "$trimtab" build
    "$trimtab" dev > ../dev.log 2>&1 &
    dev=$!
    cd ..
    dev_says "Hello default/hello: done"
    kubeconfig="$(sed -n 's/.*KUBECONFIG=\([^ ]*\).*/\1/p' dev.log)"
    "$kubectl" --kubeconfig "$kubeconfig" wait --for=condition=Ready hello/hello

    began="$(date +%s%3N)"
    sed -i 's/text.clone()/text.to_uppercase()/' hello/src/lib.rs
    dev_says "changed ConfigMap"
    echo "From a save to the new code's write: $(($(date +%s%3N) - began)) ms"
    kill "$dev" && wait "$dev"
    dev=""
    "$trimtab" verify "$work"/archive/*/note.wasm -f "$root/guest-examples/note/samples"
}

mkdir "$work/archive"
tar -C "$work/archive" -xzf "$archive"
try "$(echo "$work"/archive/*/trimtab)"

# It shares the checkout's dependencies. Cargo would take either's build of our own crates for the other's.
forget() {
    cargo clean --quiet --manifest-path "$root/Cargo.toml" --target-dir "$root/target" --release -p trimtab -p trimtab-core
}
forget
cargo install --locked --git "file://$root" --root "$work/installed" --target-dir "$root/target" trimtab
forget
try "$work/installed/bin/trimtab"

cd "$root"
CARGO_PROFILE_DEV_DEBUG=false cargo package --locked --workspace
echo "Both installations work, and the crates package."
