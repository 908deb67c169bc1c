#!/bin/bash
# Build infra/Dockerfile with Buildah, on a base made of Debian's packages, so with no registry.
# Its layers and settings go to IMAGE_DIR. It is built again only if the source has changed.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"
cd "$SCRIPT_DIR/../../.."

base=$WORK_DIR/base.tar
storage=$WORK_DIR/buildah
wanted=$(
  find infra/Dockerfile pyproject.toml constraints.txt src flows tasks \
    -type f -not -path '*/__pycache__/*' -print0 | sort -z | xargs -0 sha256sum | sha256sum
)
[[ $(cat "$IMAGE_DIR.built" 2>/dev/null) != "$wanted" ]] || exit 0

buildah() {
  command buildah --root "$storage/root" --runroot "$storage/run" --storage-driver overlay "$@"
}

require_root
install_missing buildah mmdebstrap
if [[ ! -f $base ]]; then
  # pip in the build trusts and asks what pip on this machine does.
  # shellcheck disable=SC2016
  mmdebstrap --quiet --format tar --variant essential \
    --include python3-venv,ca-certificates,libstdc++6 \
    --customize-hook 'chroot "$1" python3 -m venv /opt/python' \
    --customize-hook 'copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs' \
    --customize-hook '[ ! -f /etc/pip.conf ] || cp /etc/pip.conf "$1/etc"' \
    bookworm "$base.partial" http://deb.debian.org/debian
  mv "$base.partial" "$base"
  log "base made"
fi

rm -rf -- "$IMAGE_DIR" "$IMAGE_DIR.built" "$storage"
trap 'buildah rm --all >/dev/null; rm -rf -- "$storage"' EXIT
container=$(buildah from scratch)
buildah add --quiet "$container" "$base" /
buildah config --env PATH=/opt/python/bin:/usr/bin "$container"
buildah commit --quiet "$container" localhost/base
buildah build --isolation chroot --pull-never --build-arg BASE=localhost/base \
  --file infra/Dockerfile --tag localhost/joinbench . >"$WORK_DIR/build.log"
buildah push --quiet --disable-compression localhost/joinbench "dir:$IMAGE_DIR"
echo "$wanted" >"$IMAGE_DIR.built"
log "infra/Dockerfile built"
