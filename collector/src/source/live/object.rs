//! The BPF object, cut down to the programs that a capture may load.

use anyhow::Result;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_NOTYPE, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, pod};

const OBJECT: &[u8] = cfg_select! {
    target_arch = "aarch64" => aya::include_bytes_aligned!("../../../bpf/collector.arm64.bpf.o"),
    _ => aya::include_bytes_aligned!("../../../bpf/collector.bpf.o"),
};

/// In words, since aya wants it aligned. aya links every program that it finds, loaded or not,
/// and passes over a symbol that is no function.
pub(super) fn without_programs(is_unused: impl Fn(&str) -> bool) -> Result<Vec<u64>> {
    let sections = FileHeader64::parse(OBJECT)?.sections(LittleEndian, OBJECT)?;
    let table = sections.symbols(LittleEndian, OBJECT, SHT_SYMTAB)?;
    let start = sections.section(table.section())?.sh_offset(LittleEndian) as usize;
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(OBJECT);
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[start..];
    let (symbols, _) = pod::slice_from_bytes_mut::<Sym64<LittleEndian>>(bytes, table.len())
        .map_err(|()| anyhow::anyhow!("the BPF object is damaged"))?;
    for symbol in symbols {
        if is_unused(str::from_utf8(symbol.name(LittleEndian, table.strings())?)?) {
            symbol.set_st_info(symbol.st_bind(), STT_NOTYPE);
        }
    }
    Ok(words)
}
