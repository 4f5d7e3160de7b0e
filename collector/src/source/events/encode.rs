//! From an event's spelling to its `type` and `config` on each PMU that has it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings as sys;

use super::args::check_period;
use super::pmu::{CONFIG_NAMES, Config};
use super::spec::{NO_TRACEPOINTS, Spec, Term, parse_terms, raw_config};
use super::{Machine, Pmu, names, vendor};
use crate::model::Sampling;

/// An event on one PMU.
#[derive(Clone, Debug, Default)]
pub(super) struct Encoding {
    /// `None` for a software event, and for a hardware event on a machine that shows no PMU.
    pub pmu: Option<Pmu>,
    pub kind: u32,
    pub config: Config,
    /// From the terms `period` and `freq`.
    pub sampling: Option<Sampling>,
    /// From the term `name`.
    pub label: Option<String>,
    /// One of its terms was `ldlat`, so it is a load event with a threshold.
    has_threshold: bool,
}

pub(super) fn encode(spec: &Spec, machine: &Machine) -> Result<Vec<Encoding>> {
    let mut terms = parse_terms(spec.terms.as_deref().unwrap_or_default())?;
    let named_pmu = spec.terms.as_ref().and_then(|_| machine.pmu(&spec.head));
    let mut encodings = match named_pmu {
        Some(pmu) => vec![on_pmu(pmu, &mut terms)?],
        None => by_name(spec, machine)?,
    };
    for encoding in &mut encodings {
        terms.iter().try_for_each(|term| encoding.apply(term))?;
        encoding.check_samplable()?;
    }
    Ok(encodings)
}

/// `PMU/TERMS/`. Takes the event's name out of the terms, so that the others override it.
fn on_pmu(pmu: Pmu, terms: &mut Vec<Term<'_>>) -> Result<Encoding> {
    let is_name = |term: &Term<'_>| term.value.is_none() && pmu.format(term.key).is_none();
    let Some(name) = terms.iter().position(is_name).map(|index| terms.remove(index).key) else {
        return Ok(Encoding::on(&pmu));
    };
    if let Some(encoding) = Encoding::of_alias(&pmu, name)? {
        return Ok(encoding);
    }
    if let Some(config) = raw_config(name) {
        return Ok(Encoding { config: [config, 0, 0, 0], ..Encoding::on(&pmu) });
    }
    match names::look_up(name) {
        Some((sys::PERF_TYPE_SOFTWARE, config)) if pmu.kind == sys::PERF_TYPE_SOFTWARE => {
            Ok(Encoding::generic(sys::PERF_TYPE_SOFTWARE, config, None))
        }
        Some((kind, config)) if kind != sys::PERF_TYPE_SOFTWARE && pmu.is_core() => {
            Ok(Encoding::generic(kind, config, Some(pmu)))
        }
        _ if pmu.is_core() => Ok(by_vendor_name(name, &[pmu])?.remove(0)),
        _ => bail!("{} has no event or term `{name}`; see `collector list`", pmu.name),
    }
}

fn by_name(spec: &Spec, machine: &Machine) -> Result<Vec<Encoding>> {
    let name = &*spec.head;
    let generic = names::look_up(name).or_else(|| Some((sys::PERF_TYPE_RAW, raw_config(name)?)));
    if let Some((sys::PERF_TYPE_SOFTWARE, config)) = generic {
        return Ok(vec![Encoding::generic(sys::PERF_TYPE_SOFTWARE, config, None)]);
    }
    let cores = machine.core_pmus();
    if let Some((kind, config)) = generic {
        let mut pmus: Vec<_> = cores.into_iter().map(Some).collect();
        pmus.resize(pmus.len().max(1), None);
        return Ok(pmus.into_iter().map(|pmu| Encoding::generic(kind, config, pmu)).collect());
    }
    let aliases = |pmus: &[Pmu]| -> Result<Vec<_>> {
        pmus.iter().filter_map(|pmu| Encoding::of_alias(pmu, name).transpose()).collect()
    };
    let mut found = aliases(&cores)?;
    if found.is_empty() {
        found.extend(aliases(&machine.pmus())?.into_iter().next());
    }
    if !found.is_empty() {
        return Ok(found);
    }
    // A vendor's name takes terms like `period=7`, but no other name or number of an event.
    let names_an_event =
        |term: &Term<'_>| term.value.is_none() || ["event", "config"].contains(&term.key);
    let terms = spec.terms.as_deref().map(parse_terms).transpose()?;
    if terms.is_some_and(|terms| terms.is_empty() || terms.iter().any(names_an_event))
        && !name.contains('.')
    {
        let pmus: Vec<_> = cores.iter().map(|pmu| &*pmu.name).collect();
        match &*pmus {
            [] => bail!("there is no PMU `{name}`: {}", super::explain::no_pmu(machine)),
            _ => bail!("there is no PMU `{name}`; this machine has {}", pmus.join(" and ")),
        }
    }
    by_vendor_name(name, &cores)
}

/// Never empty.
fn by_vendor_name(name: &str, cores: &[Pmu]) -> Result<Vec<Encoding>> {
    let unknown = |reason| anyhow!(unknown_event(name, cores, reason));
    if cores.is_empty() {
        return Err(unknown("this machine has no hardware PMU"));
    }
    let found = vendor::resolve(name).map_err(unknown)?;
    let encodings: Vec<_> = (cores.iter())
        .filter_map(|pmu| {
            let &(_, config) = found.iter().find(|(kind, _)| *kind == pmu.kind)?;
            Some(Encoding { config, ..Encoding::on(pmu) })
        })
        .collect();
    if encodings.is_empty() {
        return Err(unknown("perf knows it, but not as an event of these cores"));
    }
    Ok(encodings)
}

fn unknown_event(name: &str, cores: &[Pmu], reason: &str) -> String {
    let known = names::all().chain(cores.iter().flat_map(Pmu::alias_names));
    let distances = known
        .map(|known| (strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()), known));
    match distances.min() {
        Some((distance, nearest)) if distance <= name.len() / 4 => {
            format!("unknown event; did you mean {nearest}? `collector list` shows them all")
        }
        _ => format!(
            "unknown event, and {reason}. `collector list` shows what this machine has. A vendor's \
             event can also be given in raw form, with the numbers from the vendor's manual: \
             {}/event=0xd1,umask=0x20/pp or r20d1:pp is mem_load_retired.l3_miss on Skylake",
            cores.first().map_or("cpu", |pmu| &pmu.name)
        ),
    }
}

impl Encoding {
    fn on(pmu: &Pmu) -> Self {
        Self { kind: pmu.kind, pmu: Some(pmu.clone()), ..Self::default() }
    }

    fn generic(mut kind: u32, mut config: u64, pmu: Option<Pmu>) -> Self {
        // Where each kind of core has its own PMU, the attributes must say which one is meant.
        if let Some(pmu) = pmu.as_ref().filter(|pmu| pmu.name != "cpu") {
            if kind == sys::PERF_TYPE_RAW {
                kind = pmu.kind;
            } else if pmu.name.starts_with("cpu_") {
                // Only Intel's: an Arm PMU is chosen by the event's CPU, and before Linux 6.6 refuses this.
                config |= u64::from(pmu.kind) << sys::PERF_PMU_TYPE_SHIFT;
            }
        }
        Self { pmu, kind, config: [config, 0, 0, 0], ..Self::default() }
    }

    pub fn of_alias(pmu: &Pmu, name: &str) -> Result<Option<Self>> {
        let Some(terms) = pmu.alias(name) else { return Ok(None) };
        let mut encoding = Self::on(pmu);
        // A `?` marks a parameter, which the user's own terms fill in.
        for term in parse_terms(&terms)?.iter().filter(|term| term.value != Some("?")) {
            encoding.apply(term)?;
        }
        Ok(Some(encoding))
    }

    fn apply(&mut self, term: &Term<'_>) -> Result<()> {
        match term.key {
            "name" => {
                let label = term.value.unwrap_or_default().trim_matches('\'');
                ensure!(!label.is_empty(), "name needs a value");
                self.label = Some(label.to_owned());
            }
            "period" => {
                let period = check_period(term.number()?).map_err(anyhow::Error::msg)?;
                self.sampling = Some(Sampling::Period(period));
            }
            "freq" => {
                ensure!(term.number()? > 0, "freq must be 1 or more");
                self.sampling = Some(Sampling::Frequency(term.number()?));
            }
            key => match CONFIG_NAMES.iter().position(|name| *name == key) {
                Some(word) => self.config[word] = term.number()?,
                None => self.set_term(key, term.number()?)?,
            },
        }
        Ok(())
    }

    fn set_term(&mut self, term: &str, value: u64) -> Result<()> {
        let pmu = self.pmu.as_ref().with_context(|| {
            format!("it has no term `{term}`; it takes config, period, freq and name")
        })?;
        self.has_threshold |= term == "ldlat";
        pmu.set_term(&mut self.config, term, value)
    }

    fn check_samplable(&self) -> Result<()> {
        ensure!(
            !self.is_software(&[sys::PERF_COUNT_SW_DUMMY, sys::PERF_COUNT_SW_BPF_OUTPUT]),
            "it never takes a sample; choose an event from `collector list`"
        );
        let Some(pmu) = &self.pmu else { return Ok(()) };
        ensure!(!matches!(&*pmu.name, "tracepoint" | "kprobe" | "uprobe"), NO_TRACEPOINTS);
        ensure!(
            !pmu.is_uncore(),
            "{} counts for a whole package, so its events have no stack; count it with `perf stat`",
            pmu.name
        );
        Ok(())
    }

    fn is_software(&self, events: &[u32]) -> bool {
        !self.is_hardware() && events.iter().any(|&event| self.config[0] == u64::from(event))
    }

    pub fn is_hardware(&self) -> bool {
        self.kind != sys::PERF_TYPE_SOFTWARE
    }

    pub fn is_ibs(&self) -> bool {
        self.pmu.as_ref().is_some_and(Pmu::is_ibs)
    }

    pub fn takes_threshold(&self) -> bool {
        let has_term = |pmu: &Pmu| pmu.is_ibs() && pmu.format("ldlat").is_some();
        self.has_threshold || self.pmu.as_ref().is_some_and(has_term)
    }

    pub fn is_clock(&self) -> bool {
        self.is_software(&[sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK])
    }

    pub fn has_data_address(&self) -> bool {
        self.is_hardware()
            || self.is_software(&[
                sys::PERF_COUNT_SW_PAGE_FAULTS,
                sys::PERF_COUNT_SW_PAGE_FAULTS_MIN,
                sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
                sys::PERF_COUNT_SW_ALIGNMENT_FAULTS,
                sys::PERF_COUNT_SW_EMULATION_FAULTS,
            ])
    }

    pub fn measures_time(&self) -> bool {
        /// With this bit, `cnt_ctl`, IBS counts micro-operations instead of cycles.
        const IBS_COUNTS_OPERATIONS: u64 = 1 << 19;
        let is_alias = |pmu, name| {
            let alias = Self::of_alias(pmu, name).ok().flatten();
            alias.is_some_and(|alias| (alias.kind, alias.config) == (self.kind, self.config))
        };
        match &self.pmu {
            _ if self.kind == sys::PERF_TYPE_HARDWARE => matches!(
                self.config[0] as u32,
                sys::PERF_COUNT_HW_CPU_CYCLES
                    | sys::PERF_COUNT_HW_BUS_CYCLES
                    | sys::PERF_COUNT_HW_REF_CPU_CYCLES
            ),
            Some(pmu) if pmu.name == "ibs_op" => self.config[0] & IBS_COUNTS_OPERATIONS == 0,
            Some(pmu) if pmu.is_core() => {
                ["cpu-cycles", "bus-cycles", "ref-cycles"].iter().any(|name| is_alias(pmu, name))
            }
            _ => self.is_clock(),
        }
    }
}
