#!/bin/sh
# Builds Redis in ./redis from Debian's source package, with debug info and the C library's allocator.
# It uses the system's list of mirrors, and changes nothing outside the current folder.
set -eu

mkdir -p apt/lists/partial apt/sources
for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.* /etc/apt/sources.list.d/ubuntu.*; do
    [ ! -f "$list" ] || sed 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" >"apt/sources/${list##*/}"
done
apt() {
    apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt/sources" \
        -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" "$@"
}
apt update
apt source --download-only redis
mkdir redis
tar -xf redis_*.orig.tar.* -C redis --strip-components=1
make -s -C redis/src -j"$(nproc)" MALLOC=libc redis-server
