//! Gathers the candidates for one sample: from the code, and from the stacks of other samples.

use super::Judge;
use crate::sample::Sample;
use crate::skid::decide::{Ballot, Candidate};
use crate::skid::stack::{Digest, Frame, Late};
use crate::skid::survey::Fit;

/// The weight left to a stack that no sample of the profile has.
const NEVER_SEEN: f32 = 0.4;
/// The chance that a function is on a new stack, however many samples it has had.
const NOVELTY: f32 = 0.05;

impl Judge<'_> {
    pub(super) fn ballot(
        &mut self,
        sample: &Sample,
        ip: &Frame,
        lates: &[Late],
        explorer: usize,
    ) -> Ballot {
        // For each reading of the chain, the digest from each frame outwards.
        let outer: Vec<Vec<Digest>> =
            lates.iter().map(|late| self.outer_digests(&late.frames)).collect();
        let mut ballot = Ballot::default();
        let mut add = |judge: &mut Self,
                       inner: Vec<Frame>,
                       late: usize,
                       kept_from: usize,
                       chance,
                       is_learned| {
            let digest =
                outer[late][kept_from].with_all(&inner, judge.measures, &mut judge.program);
            let fit = judge.fit(sample, digest, outer[late][0]);
            let is_seen = judge.stacks.samples_under(digest) > 0.0;
            let chance = if is_seen { chance } else { chance * NEVER_SEEN };
            ballot.candidates.push(Candidate {
                inner,
                late,
                kept_from,
                digest,
                chance,
                fit,
                is_learned,
            });
        };
        let event = usize::from(sample.event);
        for (index, late) in lates.iter().enumerate() {
            for path in self.explorers[event][explorer].paths(ip, late, &mut self.program) {
                let locate =
                    |call: &_| self.layout.frame(*call, &late.frames, sample, &self.program);
                let inner = std::iter::once(Some(*ip)).chain(path.calls.iter().map(locate));
                if let Some(inner) = inner.collect() {
                    add(self, inner, index, path.kept_from, path.chance, path.is_learned);
                }
            }
        }

        // If the record is out of reach, it is on any of the stacks that its function is seen on.
        let skid = self.explorers[event][explorer].skid();
        let out_of_reach = skid.out_of_reach() * self.ip_shares[&(sample.event, sample.ip)];
        let tops = self.stacks.tops(self.recording.task(sample.task).pid, ip.function());
        let (total, seen) = tops
            .map_or((1.0, Vec::new()), |tops| (tops.samples + tops.distinct, tops.stacks.clone()));
        let late = &lates[0].frames;
        let has_left_kernel = ip.address.kernel && !late[0].address.kernel && skid.is_short();
        let mut novel = 1.0 + NOVELTY;
        for (index, samples) in seen {
            let Some((other, _)) = self.recording.samples.get_index(index) else { continue };
            let mut stack = self.best_late(other);
            if has_left_kernel {
                stack.retain(|frame| frame.address.kernel);
                stack.extend(late);
            }
            let pairs = stack[1..].iter().rev().zip(late.iter().rev());
            let shared = pairs.take_while(|(one, other)| one.address == other.address).count();
            let lacking = stack[1..stack.len() - shared]
                .iter()
                .map(|frame| Frame { is_inferred: true, ..*frame });
            let inner = std::iter::once(*ip).chain(lacking).collect();
            add(self, inner, 0, late.len() - shared, out_of_reach * samples / total, true);
            novel -= samples / total;
        }
        ballot.unexplained = (out_of_reach * novel).max(f32::MIN_POSITIVE);
        ballot
    }

    fn outer_digests(&mut self, frames: &[Frame]) -> Vec<Digest> {
        let mut digests = vec![Digest::default(); frames.len() + 1];
        for (index, frame) in frames.iter().enumerate().rev() {
            digests[index] = digests[index + 1].with(frame, self.measures, &mut self.program);
        }
        digests
    }

    /// How the record's stack pointer fits the stack `record`, where the interrupt's is `late`.
    pub(super) fn fit(&self, sample: &Sample, record: Digest, late: Digest) -> Fit {
        let Some(evidence) = sample.evidence.as_deref() else { return Fit::Unknown };
        let is_measured = record.base == late.base && record.bytes > 0 && late.bytes > 0;
        match (evidence.sp_difference, evidence.record_sp) {
            (Some(difference), _) if is_measured => {
                let fits = late.bytes.wrapping_sub(record.bytes) as i64 == difference;
                if fits { Fit::Exact } else { Fit::Impossible }
            }
            (_, Some(sp)) => self.stacks.fit(sample.task, record, sp),
            _ => Fit::Unknown,
        }
    }
}
