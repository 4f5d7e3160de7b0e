# shellcheck shell=bash disable=SC2034,SC2154 # it shares its variables with vm
# The arm64 guest, whose files are those of the Debian release that its kernel comes from.

# Debian 13 is the first whose programs sign their return addresses.
case $series in
    6.1) suite=bookworm image=linux-image-arm64 ;;
    6.12) suite=trixie image=linux-image-arm64 ;;
    6.12-16k) suite=trixie image=linux-image-arm64-16k ;;
    *) die "$usage" ;;
esac
programs=(bash bsdutils dash coreutils grep procps util-linux busybox-static ncurses-base
          python3 sqlite3 linux-perf nodejs default-jre-headless)

tools=$cache/tools-arm64
kernel=$cache/linux-$series-arm64
guest_root=$cache/$suite-arm64-$(sha256sum <<<"${programs[*]}" | cut -c-8)
busybox=$guest_root/bin/busybox
cwd=$guest_out

# The architecture's own cipher, and long vectors, are many times slower to emulate.
signing='pauth-impdef=on'
[[ $pauth ]] || signing='pauth=off'
emulator_package=qemu-system-arm
emulator=(qemu-system-aarch64 -machine 'virt,gic-version=3' -cpu "max,$signing,sve=off,sme=off,lpa2=off")
kernel_options=console=ttyAMA0

# Adds to the caller's apt_options, so that apt sees an arm64 machine with nothing installed.
use_arm64() {
    use_suites '' "$suite"
    apt_options+=(-o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Dir::State::status=/dev/null)
    apt-get "${apt_options[@]}" update
}

unpack_kernel() { # DIRECTORY
    local apt_options=("${apt_options[@]}")
    use_arm64
    unpack "$1" "$(dependency "$image" '^linux-image-[0-9]')"
}

get_root() {
    local new=$guest_root.new name deb apt_options=("${apt_options[@]}")
    use_arm64
    mkdir -p "$run/archives/partial"
    apt-get "${apt_options[@]}" -y --download-only --no-install-recommends install "${programs[@]}"
    rm -rf "$new"
    mkdir -p "$new"/{usr/{bin,sbin,lib},proc,sys,dev,run,tmp,root}
    for name in bin sbin lib; do ln -s "usr/$name" "$new/$name"; done
    for deb in "$run"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink --exclude=./usr/share/{doc,locale,man} -C "$new"
    done
    ln -s ../lib/jvm/default-java/bin/java "$new/usr/bin/java"
    mv "$new" "$guest_root"
}

prepare_architecture() {
    [[ -d $guest_root ]] || get_root
}
