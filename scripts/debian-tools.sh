#!/bin/sh
# Unpacks Debian's registry and Prometheus into .tools/. Installing them would start their services.
set -eu
folder="$(cd "$(dirname "$0")/.." && pwd)/.tools/debian"
[ ! -e "$folder/.finished" ] || exit 0
mkdir -p "$folder"
cd "$folder"
apt-get download docker-registry prometheus
for package in *.deb; do
    dpkg-deb --extract "$package" .
    rm "$package"
done
touch .finished
