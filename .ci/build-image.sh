#!/bin/bash
# Builds Apptainer.def as IMAGE without a Docker registry or a GPU. Like Docker's python:slim, the base is a bare
# Debian with Python in /usr/local.
set -euo pipefail
image=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
base=$work/base

debootstrap --variant=minbase --include=ca-certificates bookworm "$base"
rm -r "${base:?}/usr/local"
micromamba create --yes --quiet --always-copy --prefix "$base/usr/local" --relocate-prefix /usr/local \
  --channel conda-forge "python=$(cat .python-version)"
find "$base/dev" -mindepth 1 -delete   # a rootless build can copy neither device nodes nor other owners
chown -hR 0:0 "$base"
echo 'APT::Sandbox::User "root";' > "$base/etc/apt/apt.conf.d/99rootless"
cp /etc/ssl/certs/ca-certificates.crt "$base/etc/host-certificates.crt"
printf '[global]\ncert = /etc/host-certificates.crt\n' > "$base/etc/pip.conf"

# Compressing would take longer than all the rest.
make image IMAGE="$image" APPTAINER="unshare --map-root-user apptainer" \
  IMAGE_OPTIONS="--build-arg BOOTSTRAP=localimage --build-arg BASE=$base --mksquashfs-args=-no-compression"
