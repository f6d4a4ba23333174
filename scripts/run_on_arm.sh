#!/usr/bin/env bash
# Run Python for 64-bit ARM under qemu, with the package and its test tools. The arguments are Python's.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/.nox/arm

# Unpack a processor's Debian packages, with all that they need, into a folder.
unpack() {
    local architecture=$1 folder=$home/$1
    shift
    mkdir -p "$folder"/{lists,archives}/partial
    : > "$folder/status"
    local options=(-qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o Dir::State::Lists="$folder/lists" -o Dir::State::Status="$folder/status" -o Dir::Cache="$folder"
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends --yes "$@"
    for package in "$folder"/archives/*.deb; do dpkg -x "$package" "$folder/root"; done
}

host=$(dpkg --print-architecture)
if [ ! -e "$home/ready" ]; then
    unpack arm64 python3 libstdc++6
    unpack "$host" qemu-user-static
    version=$(readlink "$home/arm64/root/usr/bin/python3")
    python3 -m pip install --quiet --target "$home/site" --only-binary :all: --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        pytest hypothesis $(python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')
    touch "$home/ready"
fi
root=$home/arm64/root
PYTHONHOME=$root/usr PYTHONPATH=$PWD:$home/site exec "$home/$host/root/usr/bin/qemu-aarch64-static" \
    -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3" "$@"
