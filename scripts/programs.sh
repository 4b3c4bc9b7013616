# Sourced by the other scripts, to install the programs that they need.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/headrace"
# A shell that has just installed Rust or micromamba does not have them on its path yet.
export PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$HOME/.local/bin:$cache/tools/bin"

# Prints the package of each PROGRAM:PACKAGE whose program is missing.
missing() {
    for pair in "$@"; do
        command -v "${pair%%:*}" > /dev/null || echo "${pair#*:}"
    done
}

# Installs conda-forge's packages into the cache folder.
from_conda() {
    (($#)) || return 0
    command -v micromamba > /dev/null || { echo "Install $*, or micromamba to have that done for you." >&2; exit 1; }
    [ -d "$cache/tools/conda-meta" ] && verb=install || verb=create
    micromamba "$verb" --yes --quiet --prefix "$cache/tools" --channel conda-forge "$@"
}

# Installs Debian's packages for the whole machine.
from_debian() {
    (($#)) || return 0
    command -v apt-get > /dev/null || { echo "Install your system's $*." >&2; exit 1; }
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet)
    if [ "$(id -u)" != 0 ]; then
        command -v sudo > /dev/null || { echo "As root, run: apt-get install $*" >&2; exit 1; }
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "$@"
}

# The crates for etcd and Spark Connect compile their protocols, which import protobuf's own.
install_build_tools() {
    command -v cargo > /dev/null || { echo "Install Rust first: https://rustup.rs" >&2; exit 1; }
    from_debian $(missing cc:build-essential protoc:protobuf-compiler)
    # Debian ships those apart from protoc.
    protoc --descriptor_set_out=/dev/null google/protobuf/any.proto 2> /dev/null || from_debian libprotobuf-dev
}
