# shellcheck shell=bash
# Sourced by the project's scripts, to install what they need on Debian or Ubuntu.

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        type -P sudo >/dev/null || die "root is needed to run $1, and there is no sudo"
        sudo "$@"
    fi
}

# needs PACKAGE:PROOF...
# Installs each package whose proof, a command or a file, is missing.
needs() {
    local need proof missing=()
    for need in "$@"; do
        proof=${need#*:}
        [[ $proof == /* && -e $proof ]] || type -P "$proof" >/dev/null || missing+=("${need%%:*}")
    done
    ((${#missing[@]} > 0)) || return 0
    type -P apt-get >/dev/null || die "please install: ${missing[*]}"
    say "Installing with apt-get, as root: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# What it takes to build OCX and to check a C project with it. Sets FOSSIL to a full path.
needs_toolchain_and_fossil() {
    type -P cargo >/dev/null || die "cargo was not found: install Rust, from https://rustup.rs"
    local packages=(gcc:cc libc6-dev:/usr/include/stdio.h make:make)
    [[ ${FOSSIL:-} ]] || packages+=(fossil:fossil)
    needs "${packages[@]}" "$@"
    local found
    found=$(type -P "${FOSSIL:-fossil}") || die "FOSSIL is $FOSSIL, which is not a program"
    FOSSIL=$(realpath "$found")
    export FOSSIL
}

# needs_nomad PREFIX
# Sets NOMAD to a full path. Unless it is set already, installs Nomad in PREFIX: its licence is not
# an open one, so no part of it is in this project.
needs_nomad() {
    needs iproute2:ip util-linux:setpriv
    if [[ -z ${NOMAD:-} && ! -x $1/bin/nomad ]]; then
        type -P micromamba >/dev/null || die "Nomad is needed: install micromamba, or set NOMAD"
        say "Installing Nomad from conda-forge, in $1"
        micromamba create -y -q -p "$1" -c conda-forge nomad=1.11.3
    fi
    local found
    found=$(type -P "${NOMAD:-$1/bin/nomad}") || die "NOMAD is $NOMAD, which is not a program"
    NOMAD=$(realpath "$found")
    export NOMAD
}
