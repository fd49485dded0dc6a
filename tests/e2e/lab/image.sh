#!/usr/bin/env bash
# image.sh base                     build localhost/pause:lab and localhost/slim:lab
# image.sh koordlet                 build localhost/koordlet:lab from deploy/Containerfile
# image.sh build NAME DIR [ARG...]  build DIR's Containerfile as localhost/NAME:lab (ARGs go to buildah)
# image.sh import NAME...           load localhost/NAME:lab into the running node
set -euo pipefail
source "$(dirname "$0")/common.sh"

images=$LAB_DIR/images
mkdir -p "$images"
# vfs and chroot isolation need no engine, no overlay mount and no cgroup.
buildah() { command buildah --root "$images/store" --runroot "$images/run" --storage-driver vfs "$@"; }

build() { # NAME DIR [ARG...]
  buildah build --isolation chroot --pull-never --tag "localhost/$1:lab" "${@:3}" "$2"
  rm -rf "$images/$1.oci"
  buildah push -q "localhost/$1:lab" "oci:$images/$1.oci:localhost/$1:lab"
}

built() { [[ -f $images/$1.oci/index.json ]]; }

# Moving bytes into an emulated guest is slow, so leave out the layers that it already has.
import() { # NAME
  local ctr=("$LAB_SRC/node.sh" exec ctr -n k8s.io) present
  built "$1" || die "no image named $1 is built"
  present=$("${ctr[@]}" content ls -q </dev/null)
  tar -C "$images/$1.oci" -c -X <(echo "${present//sha256:/}") oci-layout index.json blobs |
    "${ctr[@]}" images import -
}

base() {
  local dir=$images/context mirror
  mirror=$(debian_mirror)
  rm -rf "$dir"
  mkdir "$dir"
  if ! built pause; then # static catatonit as pause, with busybox for test pods
    (cd "$dir" && apt-get -o APT::Sandbox::User=root download catatonit busybox-static)
    for deb in "$dir"/*.deb; do dpkg -x "$deb" "$dir/files"; done
    install -D -t "$dir/bin" "$dir/files/usr/bin/catatonit" "$(find "$dir/files" -path '*/bin/busybox')"
    for name in $("$dir/bin/busybox" --list | grep -vx busybox); do ln -s busybox "$dir/bin/$name"; done
    printf '%s\n' 'FROM scratch' 'COPY bin /bin' 'ENV PATH=/bin' 'CMD ["catatonit", "-P"]' >"$dir/Containerfile"
    build pause "$dir"
  fi
  if ! built slim; then # Debian 12's Python 3.11 and a shell, merely unpacked: the guest is slow to load more
    # shellcheck disable=SC2016
    mmdebstrap --mode=unshare --variant=extract --include=python3,dash,coreutils,base-files \
      --extract-hook='rm -rf "$1"/usr/share/doc "$1"/usr/share/man "$1"/usr/share/locale "$1"/usr/share/info \
        "$1"/usr/lib/*/gconv "$1"/usr/lib/*/libdb-*' bookworm "$dir/root.tar" "$mirror"
    printf '%s\n' 'FROM scratch' 'ADD root.tar /' 'CMD ["python3"]' \
      'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' >"$dir/Containerfile"
    build slim "$dir"
  fi
  rm -rf "$dir"
}

# The Containerfile as shipped, with no registry: its build stage gets pip and the wheels from the host's pip.
koordlet() {
  local repo=$LAB_SRC/../../.. wheels=$images/wheels dir=$images/context
  local pip=("${PYTHON:-python3}" -m pip -q --disable-pip-version-check)
  local download=("${pip[@]}" download --dest "$wheels" --only-binary :all: --python-version 3.11)
  if ! cmp -s "$repo/requirements/runtime.txt" "$wheels/runtime.txt"; then
    "${download[@]}" -r "$repo/requirements/runtime.txt"
    "${download[@]}" pip hatchling
    cp "$repo/requirements/runtime.txt" "$wheels/"
  fi
  if ! buildah inspect localhost/slim-pip:lab >/dev/null 2>&1; then
    rm -rf "$dir"
    "${pip[@]}" install --no-index --find-links "$wheels" --target "$dir/pip" pip
    printf '%s\n' 'FROM localhost/slim:lab' 'COPY pip /usr/lib/python3/dist-packages' \
      'ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels' >"$dir/Containerfile"
    buildah build --isolation chroot --pull-never --tag localhost/slim-pip:lab "$dir"
  fi
  # Cached layers keep their digests, so a guest that has them loads only the agent's own.
  build koordlet "$repo" --layers --file "$repo/deploy/Containerfile" --volume "$wheels:/wheels:ro" \
    --build-arg BASE_IMAGE=localhost/slim:lab --build-arg BUILD_IMAGE=localhost/slim-pip:lab
}

case ${1:-}:$# in
  base:1)
    say "building base images; log in $LAB_DIR/log/image-base.log"
    base >"$LAB_DIR/log/image-base.log" 2>&1
    ;;
  koordlet:1)
    say "building the agent's image; log in $LAB_DIR/log/image-koordlet.log"
    koordlet >"$LAB_DIR/log/image-koordlet.log" 2>&1
    ;;
  build:[12] | import:1) usage ;;
  build:*) build "${@:2}" ;;
  import:*) for name in "${@:2}"; do import "$name"; done ;;
  *) usage ;;
esac
