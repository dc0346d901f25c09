//! Adds up profiles of one quantity, each in time proportional to its own size.

use profiler_profile::{Meta, Profile, ProfileBuilder, Sample, steps, time, time::Span};

use crate::FormatError;

/// Beyond this many samples, steps of time are made longer.
const MAX_TIMED_SAMPLES: usize = 8_000_000;

#[derive(Default)]
pub struct Sum {
    builder: ProfileBuilder,
    meta: Option<Meta>,
    /// It stays as it is unless another follows.
    only: Option<Profile>,
}

impl Sum {
    pub fn add(&mut self, profile: Profile) -> Result<(), FormatError> {
        match self.only.take() {
            Some(first) => self.merge(first)?,
            None if self.meta.is_none() => {
                self.only = Some(profile);
                return Ok(());
            }
            None => {}
        }
        self.merge(profile)
    }

    fn merge(&mut self, mut profile: Profile) -> Result<(), FormatError> {
        let Some(mut meta) = self.meta.take() else {
            self.meta = Some(profile.meta.clone());
            self.builder.append(profile);
            return Ok(());
        };
        if (&meta.event, meta.unit) != (&profile.meta.event, profile.meta.unit) {
            return Err(FormatError::Incompatible(profile.meta.event, meta.event));
        }
        if meta.is_fractional && !profile.meta.is_fractional {
            make_fractional(&mut profile)?;
        } else if profile.meta.is_fractional && !meta.is_fractional {
            let mut so_far =
                std::mem::take(&mut self.builder).finish(meta).ok_or(FormatError::Overflow)?;
            make_fractional(&mut so_far)?;
            meta = so_far.meta.clone();
            self.builder.append(so_far);
        }
        meta.first_step = self.align_steps(meta.first_step, &mut profile);
        meta = joint(meta, &profile.meta);
        self.builder.append(profile);
        if !self.builder.is_within_bounds() {
            return Err(FormatError::Overflow);
        }
        self.bound_steps(&mut meta);
        self.meta = Some(meta);
        Ok(())
    }

    /// Returns the first step of both. There is none unless both have times.
    fn align_steps(&mut self, own: Option<Span>, other: &mut Profile) -> Option<Span> {
        let convert = |samples: &mut [Sample], from: Span, to: Span| {
            let changed = if from == to { &mut [] } else { samples };
            changed
                .iter_mut()
                .try_for_each(|it| steps::convert(it.step, from, to).map(|step| it.step = step))
        };
        let common = own.zip(other.meta.first_step).and_then(|(own, others)| {
            let common = steps::common(own, others)?;
            convert(self.builder.samples_mut(), own, common)?;
            convert(&mut other.part.samples, others, common).map(|()| common)
        });
        if common.is_none() {
            own.inspect(|_| steps::coarsen(self.builder.samples_mut(), u32::MAX));
            other.forget_times();
        }
        common
    }

    fn bound_steps(&mut self, meta: &mut Meta) {
        let samples = self.builder.samples_mut();
        let room =
            if samples.len() > MAX_TIMED_SAMPLES { MAX_TIMED_SAMPLES / 4 * 3 } else { usize::MAX };
        while let Some(first) = meta.first_step.filter(|_| samples.len() > room) {
            let is_last = meta.span.is_none_or(|span| span.duration() <= first.duration());
            meta.first_step = steps::lengthened(first, 2).filter(|_| !is_last);
            steps::coarsen(samples, if meta.first_step.is_some() { 2 } else { u32::MAX });
        }
    }

    pub fn finish(self) -> Result<Profile, FormatError> {
        let merged = || {
            self.builder.finish(self.meta.ok_or(FormatError::Empty)?).ok_or(FormatError::Overflow)
        };
        self.only.map_or_else(merged, Ok)
    }
}

fn make_fractional(profile: &mut Profile) -> Result<(), FormatError> {
    for sample in &mut profile.part.samples {
        sample.value = sample.value.checked_mul(Meta::FRACTIONS).ok_or(FormatError::Overflow)?;
    }
    profile.meta.is_fractional = true;
    Ok(())
}

fn joint(a: Meta, b: &Meta) -> Meta {
    let new_warnings = b.warnings.iter().filter(|it| !a.warnings.contains(it));
    Meta {
        span: a.span.zip(b.span).map(|(a, b)| a.hull(b)).or(a.span).or(b.span),
        gaps: time::gaps_between([covered(&a), covered(b)].concat()),
        counts_samples: a.counts_samples && b.counts_samples,
        lost_samples: a.lost_samples.saturating_add(b.lost_samples),
        warnings: a.warnings.iter().chain(new_warnings).cloned().collect(),
        began: a.began.zip(b.began).map(|(a, b)| a.min(b)),
        is_whole_run: a.is_whole_run && b.is_whole_run,
        ..a
    }
}

/// Its span without its gaps.
fn covered(meta: &Meta) -> Vec<Span> {
    let Some(span) = meta.span else { return Vec::new() };
    let starts = [span.start].into_iter().chain(meta.gaps.iter().map(|gap| gap.end));
    let ends = meta.gaps.iter().map(|gap| gap.start).chain([span.end]);
    starts.zip(ends).map(|(start, end)| Span { start, end }).collect()
}
