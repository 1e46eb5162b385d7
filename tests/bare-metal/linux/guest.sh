# Boots Debian's Linux, with PREEMPT_RT, in QEMU. Source this after .ci/lib.sh.
# The packages are unpacked in $TOOLS and not installed, and the guest has no network.

GUEST=$TOOLS/linux-guest

# guest_fetch: unpacks the kernel, its headers, busybox and QEMU into $GUEST if they are missing,
# and sets GUEST_RELEASE to the kernel's release.
guest_fetch() {
  local release debs deb
  qemu_libraries
  apt_install cpio
  if [ ! -d "$GUEST" ]; then
    as_root apt-get update -qq
    release=$(apt-cache depends linux-image-rt-amd64 | sed -n 's/.*Depends: linux-image-//p')
    mkdir -p "$TOOLS"
    debs=$(mktemp -d -p "$TOOLS")
    # Of what the headers depend on, only their common part and Kbuild are wanted.
    (cd "$debs" && apt-get download -qq "linux-image-$release" "linux-headers-$release" \
      $(apt-cache depends "linux-headers-$release" | grep -oE 'linux-(headers-.*common|kbuild).*') \
      busybox-static seabios qemu-system-{x86,common,data})
    for deb in "$debs"/*.deb; do dpkg -x "$deb" "$debs/root"; done
    mv -T "$debs/root" "$GUEST"
    rm -r "$debs"
  fi
  GUEST_RELEASE=$(basename "$GUEST"/boot/vmlinuz-* | cut -d- -f2-)
}

# guest_add_modules FOLDER MODULE...: copies modules of the kernel, and those that they need, into
# the guest's FOLDER, where `modprobe` finds them.
guest_add_modules() {
  local folder=$1 modules=lib/modules/$GUEST_RELEASE name file
  for name in "${@:2}"; do
    file=$(find "$GUEST/$modules" -name "${name//[-_]/[-_]}.ko")
    install -D -t "$folder/$modules" "${file:?the kernel has no module $name}"
    guest_add_modules "$folder" $(grep -zao '^depends=.*' "$file" | tr -d '\0' | cut -d= -f2 | tr , ' ')
  done
}

# guest_boot FOLDER QEMU_ARG...: boots with FOLDER as the root, and runs its script `check` under
# busybox's `sh -e`, with /proc, /sys, /sys/fs/cgroup, /dev and /tmp mounted. It prints the console,
# and fails unless the script succeeds within $GUEST_SECONDS, or 600.
guest_boot() {
  local folder=$1
  install -D "$GUEST/bin/busybox" "$folder/bin/busybox"
  install /dev/stdin "$folder/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
[ -d /lib/modules ] && depmod
sh -e /check
echo "the check ended with status $?"
poweroff -f
INIT
  (cd "$folder" && find . | cpio --quiet -o -H newc -R 0:0) >"$folder.cpio"
  timeout -v "${GUEST_SECONDS:-600}" "$GUEST/usr/bin/qemu-system-x86_64" \
    -L "$GUEST/usr/share/qemu" -L "$GUEST/usr/share/seabios" \
    -display none -vga none -monitor none -nic none -serial stdio -no-reboot -m 256 \
    -kernel "$GUEST/boot/vmlinuz-$GUEST_RELEASE" -initrd "$folder.cpio" \
    -append 'console=ttyS0 quiet panic=-1 cryptomgr.notests' "${@:2}" </dev/null | tee "$folder.log"
  grep -q '^the check ended with status 0' "$folder.log"
}
