# Helpers for the scripts that check the project. Sourcing this moves to the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Where tools that the machine lacks are put.
TOOLS=${HEAPLEDGER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/heapledger}

# run_steps FOLDER [NAME...]: runs the scripts of a folder of .ci in order, or only those named.
run_steps() {
  local folder=.ci/$1 name step started
  shift
  for name in "${@:-*}"; do
    for step in "$folder"/[0-9][0-9]-$name; do
      started=$SECONDS
      echo "== $step"
      bash -euo pipefail -c 'source .ci/lib.sh; source "$0"' "$step"
      echo "== $step passed in $((SECONDS - started)) s"
    done
  done
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs the Debian packages that are missing.
apt_install() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  as_root apt-get update -qq
  as_root apt-get install -y -qq --no-remove --no-install-recommends "$@"
}

# cargo_tool CRATE: installs a cargo subcommand if it is missing.
cargo_tool() {
  command -v "$1" >/dev/null || cargo install "$1" --locked --debug
}

# conda_tool PACKAGE: puts conda-forge's build of a program on the path, if it is missing.
conda_tool() {
  command -v "$1" >/dev/null && return
  [ -d "$TOOLS/$1" ] || micromamba create -q -y -p "$TOOLS/$1" -c conda-forge "$1"
  PATH=$PATH:$TOOLS/$1/bin
}

# copy_repository FOLDER: makes a repository that has what is not committed yet, and is not shallow.
copy_repository() {
  git init -q "$1"
  git ls-files -z | tar -c --null -T - | tar -x -C "$1"
  git -C "$1" add -A
  git -C "$1" -c user.name=check -c user.email=check@example.invalid commit -qm check
}

# Prints the folder with the source of the standard library.
rust_library() {
  local prefix version library=lib/rustlib/src/rust/library
  prefix=$(rustc --print sysroot)
  if [ ! -d "$prefix/$library" ]; then
    version=$(rustc -V | cut -d' ' -f2)
    prefix=$TOOLS/rust-src-$version
    [ -d "$prefix/$library" ] || micromamba create -q -y -p "$prefix" -c conda-forge "rust-src=$version" >&2
  fi
  echo "$prefix/$library"
}

# bare_target TARGET: lets stable cargo build for a target without an OS.
bare_target() {
  standard_library "$1" build core,alloc
}

# checkable_target TARGET: lets stable cargo check, but not build, for a target with an OS.
checkable_target() {
  standard_library "$1" check std
}

# standard_library TARGET CARGO_COMMAND CRATES: where the target is not installed, compiles those
# crates of the standard library for it once, and points cargo at them.
standard_library() {
  local target=$1 sysroot lib probe
  [ -d "$(rustc --print sysroot)/lib/rustlib/$target" ] && return
  sysroot=$TOOLS/sysroot-$(rustc -V | cut -d' ' -f2)
  lib=$sysroot/lib/rustlib/$target/lib
  if [ ! -d "$lib" ]; then
    probe=$(mktemp -d)
    printf '[package]\nname = "probe"\nedition = "2024"\n[lib]\npath = "lib.rs"\n' >"$probe/Cargo.toml"
    echo '#![no_std]' >"$probe/lib.rs"
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$(rust_library) RUSTFLAGS=-Cembed-bitcode=yes \
      cargo "$2" -q --release -Zbuild-std="$3" --target "$target" \
      --manifest-path "$probe/Cargo.toml" --target-dir "$probe/target"
    mkdir -p "$probe/lib" "$(dirname "$lib")"
    find "$probe/target/$target/release/deps" -name 'lib*' ! -name 'libprobe-*' -exec cp -t "$probe/lib" {} +
    mv -T "$probe/lib" "$lib"
    rm -r "$probe"
  fi
  export "CARGO_TARGET_$(tr 'a-z.-' 'A-Z__' <<<"$target")_RUSTFLAGS=--sysroot $sysroot"
}

# qemu_libraries: installs what an unpacked QEMU links to.
qemu_libraries() {
  apt_install libaio1 libbpf1 libcapstone4 libfdt1 libfuse3-3 libglib2.0-0 libgnutls30 libibverbs1 \
    libjpeg62-turbo libnuma1 libpixman-1-0 libpmem1 libpng16-16 librdmacm1 libsasl2-2 libseccomp2 \
    libslirp0 liburing2 libvdeplug2
}

# qemu_system: puts QEMU's Arm and RISC-V machines on the path. Where they are missing, Debian's
# are unpacked and not installed, since installing them can remove a newer qemu-utils.
qemu_system() {
  local prefix=$TOOLS/qemu debs deb
  command -v qemu-system-arm >/dev/null && command -v qemu-system-riscv64 >/dev/null && return
  qemu_libraries
  if [ ! -d "$prefix" ]; then
    debs=$(mktemp -d)
    as_root apt-get update -qq
    (cd "$debs" && apt-get download -qq qemu-system-{arm,misc,common,data})
    for deb in "$debs"/*.deb; do dpkg -x "$deb" "$debs/root"; done
    mkdir -p "$TOOLS"
    mv "$debs/root" "$prefix"
    rm -r "$debs"
  fi
  PATH=$prefix/usr/bin:$PATH
}
