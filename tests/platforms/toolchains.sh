# Compilers, linkers and emulators for other platforms. Source .ci/lib.sh first.
#
# Each `use_` function sets TARGET and the environment, so that plain cargo builds for a platform
# and runs its programs. It picks the oldest Rust that the platform supports. Call it in a subshell.

OLDEST=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
# See shims/std/src/port/os/plain.rs.
OLDEST_OFF_LINUX=1.93

# use_rust VERSION: puts that release first on the path.
use_rust() {
  local prefix=$TOOLS/rust-$1
  [ -d "$prefix" ] || micromamba create -q -y -p "$prefix" -c conda-forge "rust=$1"
  PATH=$prefix/bin:$PATH
}

# target_setting NAME VALUE: adds to one of cargo's settings for TARGET.
target_setting() {
  local variable=CARGO_TARGET_$(tr 'a-z.-' 'A-Z__' <<<"$TARGET")_$1
  export "$variable=${!variable:+${!variable} }$2"
}

# use_target TARGET LINKER [PANIC_RUNTIME]: also sets LINKER, and LIBRARIES to where `std` is.
use_target() {
  TARGET=$1 LINKER=$2
  standard_library "$TARGET" build "std,test,${3:-panic_unwind}"
  LIBRARIES=$TOOLS/sysroot-$(rustc -V | cut -d' ' -f2)/lib/rustlib/$TARGET/lib
  target_setting LINKER "$2"
  export "CC_${TARGET//-/_}=$2"
}

use_aarch64() {
  apt_install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
  use_rust "$OLDEST"
  [ -d "$(rustc --print sysroot)/lib/rustlib/aarch64-unknown-linux-gnu" ] ||
    micromamba install -q -y -p "$TOOLS/rust-$OLDEST" -c conda-forge "rust-std-aarch64-unknown-linux-gnu=$OLDEST"
  use_target aarch64-unknown-linux-gnu aarch64-linux-gnu-gcc
  EMULATOR=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
  target_setting RUNNER "${EMULATOR[*]}"
}

use_i686() {
  apt_install gcc-i686-linux-gnu lib32gcc-s1 libc6-dev-i386-cross libc6-i386
  use_rust "$OLDEST"
  use_target i686-unknown-linux-gnu i686-linux-gnu-gcc
}

use_musl() {
  apt_install g++ musl-tools
  use_rust "$OLDEST"
  use_target x86_64-unknown-linux-musl musl-gcc
  # Debian's musl-gcc cannot link a static program that is position-independent.
  target_setting RUSTFLAGS "-Clink-self-contained=no -Crelocation-model=static -L$LIBRARIES"
  [ -f "$LIBRARIES/libunwind.a" ] || build_libunwind
}

# The unwinder that comes with Rust's own musl target.
build_libunwind() (
  local source=$(rust_library)/../src/llvm-project/libunwind objects=$(mktemp -d)
  local flags=(-c -O2 -fPIC -funwind-tables -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY -I"$source/include")
  cd "$objects"
  musl-gcc "${flags[@]}" "$source"/src/Unwind{Level1.c,Level1-gcc-ext.c,Registers{Save,Restore}.S}
  musl-gcc "${flags[@]}" -fno-exceptions -fno-rtti -nostdinc++ "$source/src/libunwind.cpp"
  ar rcs "$LIBRARIES/libunwind.a" ./*.o
  rm -r "$objects"
)

use_windows() {
  apt_install gcc-mingw-w64-x86-64-win32 wine64
  use_rust $OLDEST_OFF_LINUX
  use_target x86_64-pc-windows-gnu x86_64-w64-mingw32-gcc
  local part
  for part in rsbegin rsend; do
    [ -f "$LIBRARIES/$part.o" ] || RUSTC_BOOTSTRAP=1 rustc --target "$TARGET" --emit obj \
      -o "$LIBRARIES/$part.o" "$(rust_library)/rtstartup/$part.rs"
  done
  # Wine 8 lacks the library from which `std` takes random numbers.
  [ -f "$LIBRARIES/bcryptprimitives.dll" ] ||
    x86_64-w64-mingw32-gcc -shared tests/platforms/random.c -o "$LIBRARIES/bcryptprimitives.dll"
  export WINEPREFIX=$TOOLS/wine WINEPATH=$LIBRARIES WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='
  target_setting RUNNER /usr/lib/wine/wine64
}

use_wasi() {
  apt_install lld wasi-libc
  command -v node >/dev/null || apt_install nodejs
  use_rust "$OLDEST"
  use_target wasm32-wasip1 wasm-ld panic_abort
  mkdir -p "$LIBRARIES/self-contained"
  ln -sf /usr/lib/wasm32-wasi/{crt1-command.o,libc.a} "$LIBRARIES/self-contained"
  target_setting RUNNER "node --no-warnings --no-turbo-fast-api-calls $PWD/tests/platforms/wasi.mjs"
}
