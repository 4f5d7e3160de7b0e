# shellcheck shell=bash disable=SC2034,SC2154 # it shares its variables with vm
# The x86-64 guest, which sees the host's own files and gets the simulated PMU as a module.

[[ $series != 5.10 || -z $pmu ]] || die "5.10 needs --no-pmu"
[[ $series != *-16k && $pauth ]] || die "16 KB pages and --no-pauth need --arm64"

tools=$cache/tools-backports
kernel=$cache/linux-$series
guest_root=/
busybox=$tools/bin/busybox
cwd=$(pwd -P)
[[ -z ${OUT-} ]] || guest_out=$out
sources=("$here"/{Kbuild,*.[ch]})
module=$kernel/precise_pmu-$(cat "${sources[@]}" | sha256sum | cut -c-16).ko

emulator_package=qemu-system-x86
emulator=(qemu-system-x86_64 -L "$tools/usr/share/seabios"
          -cpu 'max,vendor=GenuineIntel,family=6,model=94,la57=off')
kernel_options='console=ttyS0 tsc=reliable no_timer_check'

# Debian 11's kernel. It gets no module, so no headers.
unpack_old_kernel() { # DIRECTORY
    local apt_options=("${apt_options[@]}")
    use_suites '' bullseye
    unpack "$1" "$(dependency linux-image-amd64 '^linux-image-5[.]10[.]')"
}

unpack_kernel_and_headers() { # DIRECTORY
    local meta=linux-headers-$series-amd64 headers common kbuild apt_options=("${apt_options[@]}")
    [[ $series != 6.1 ]] || meta=linux-headers-amd64
    # 6.12 is in the security suite only, which a bare system does not list.
    apt-cache "${apt_options[@]}" show "$meta" &>/dev/null || use_suites -security bookworm-security
    headers=$(dependency "$meta" "^linux-headers-${series}[.]")
    common=$(dependency "$headers" '-common$')
    kbuild=$(dependency "$headers" '^linux-kbuild')
    unpack "$1" "${headers/headers/image}" "$headers" "$common" "$kbuild"
    ln -s "usr/src/$headers" "$1/headers"
    sed -i "s|/usr/src|$kernel&|" "$1/headers/Makefile"
}

unpack_kernel() { # DIRECTORY
    if [[ $series == 5.10 ]]; then unpack_old_kernel "$1"; else unpack_kernel_and_headers "$1"; fi
}

build_module() {
    mkdir "$run/build"
    cp "${sources[@]}" "$run/build"
    env -i PATH="$PATH" make -C "$kernel/headers" M="$run/build" CONFIG_DEBUG_INFO_BTF_MODULES= modules
    cp "$run/build/precise_pmu.ko" "$module.new"
    mv "$module.new" "$module"
}

prepare_architecture() {
    [[ -z $pmu || -f $module ]] || build_module
}
