//! DWARF that lies in one file, read by blazesym.

use std::path::Path;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};

use super::messages::{Answer, Question};

pub(super) type Tables = ElfResolver;

pub(super) fn open(question: &Question) -> blazesym::Result<Tables> {
    let path = Path::new(&question.path);
    ElfResolver::open_with_debug_dirs(path, path.parent())
}

pub(super) fn answer(resolver: &Tables, question: &Question) -> Answer {
    let mut answer = Answer::default();
    for address in &question.addresses {
        let found =
            address.map(|address| resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined));
        let Some(Ok(Ok(found))) = found else {
            answer.error = answer.error.or(found.and_then(Result::err).map(|it| format!("{it:#}")));
            answer.push(&[]);
            continue;
        };
        let inlined = found.inlined.iter().rev().map(|call| (&*call.name, call.code_info.as_ref()));
        let frames: Vec<_> = (inlined.chain([(found.name, found.code_info.as_deref())]))
            .map(|(name, code)| {
                (
                    name,
                    code.map(|it| it.to_path().to_string_lossy().into_owned()),
                    code.and_then(|it| it.line),
                )
            })
            .collect();
        answer.push(&Vec::from_iter(
            frames.iter().map(|(name, file, line)| (*name, file.as_deref(), *line)),
        ));
    }
    answer
}
