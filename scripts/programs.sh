# Sourced by the other scripts, to install the programs that they need.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/headrace"
export PATH="$PATH:$cache/tools/bin"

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
    [ "$(id -u)" = 0 ] && as_root=() || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" apt-get install --yes --quiet --no-install-recommends "$@"
}

# The crates for etcd and Spark Connect compile their protocols, which import protobuf's own.
install_build_tools() {
    from_debian $(missing cc:build-essential "protoc:protobuf-compiler libprotobuf-dev")
}
