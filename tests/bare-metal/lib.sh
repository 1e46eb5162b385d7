# How the images are built and booted. Sourcing this moves to their workspace.

source "$(dirname "${BASH_SOURCE[0]}")/../../.ci/lib.sh"
cd tests/bare-metal

M0=thumbv6m-none-eabi
M3=thumbv7m-none-eabi
RISCV=riscv64gc-unknown-none-elf
FIRMWARE=target/$M0/firmware
KERNEL=target/$RISCV/release

bare_target $M0
bare_target $RISCV
qemu_system

# cargo_firmware COMMAND ARG..., cargo_kernel COMMAND ARG..., cargo_rtic COMMAND ARG...
cargo_firmware() {
  cargo "$1" -q -p firmware --target $M0 --profile firmware --target-dir target "${@:2}"
}
cargo_kernel() {
  cargo "$1" -q -p kernel --target $RISCV --release --target-dir target "${@:2}"
}
cargo_rtic() {
  cargo "$1" -q -p rtic-checks --target $M3 --profile firmware --target-dir target "${@:2}"
}

# boot_firmware IMAGE QEMU_ARG..., boot_kernel IMAGE QEMU_ARG...: the status is the image's own.
boot_firmware() {
  boot arm -M microbit -semihosting-config enable=on,target=native -kernel "$FIRMWARE/$1" "${@:2}"
}
boot_kernel() {
  boot riscv64 -M virt -m 64M -bios none -serial stdio -kernel "$KERNEL/$1" "${@:2}"
}
boot() {
  timeout -v 60 "qemu-system-$1" -display none -monitor none -nic none "${@:2}" </dev/null
}
