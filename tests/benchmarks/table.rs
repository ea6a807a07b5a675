//! Taking samples, and printing what they come to.

use std::time::{Duration, Instant};

/// Milliseconds, or whatever a row counts.
#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn of(rounds: u32, sample: impl FnMut() -> f64) -> Self {
        Self(std::iter::repeat_with(sample).take(rounds as usize).collect())
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// By nearest rank.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }

    pub fn describe(&self, unit: &str) -> String {
        match self.0.len() {
            1 => format!("{:.2} {unit}", self.median()),
            n => format!("{:.2} {unit} (p95 {:.2}, n {n})", self.median(), self.percentile(95)),
        }
    }
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    millis(began.elapsed())
}

/// Samples both in every round, taking turns to go first, after one round that does not count.
pub fn interleave(
    rounds: u32,
    mut ours: impl FnMut() -> f64,
    mut peer: impl FnMut() -> f64,
) -> [Samples; 2] {
    let both: [&mut dyn FnMut() -> f64; 2] = [&mut ours, &mut peer];
    let mut samples = <[Samples; 2]>::default();
    for round in 0..=rounds {
        for side in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
            let sample = both[side]();
            if round > 0 {
                samples[side].0.push(sample);
            }
        }
    }
    samples
}

/// Prints OCX beside its peer, and the ratio of their medians.
pub fn compare(what: &str, unit: &str, [ours, peer]: &[Samples; 2], target: Option<f64>) {
    let ratio = ours.median() / peer.median();
    let verdict = target.map_or(String::new(), |target| judge(ratio, target));
    let ours = ours.describe(unit);
    let peer = peer.describe(unit);
    println!("  {what}: {ours} against {peer}; ratio {ratio:.3}{verdict}");
}

/// Prints one figure beside the most that it may be.
pub fn at_most(what: &str, figure: f64, unit: &str, target: f64) {
    println!("  {what}: {figure:.2} {unit}{}", judge(figure, target));
}

/// Prints one figure beside the least that it may be.
pub fn at_least(what: &str, figure: f64, unit: &str, target: f64) {
    println!("  {what}: {figure:.2} {unit}, target {target}: {}", word(figure >= target));
}

fn word(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

fn judge(figure: f64, target: f64) -> String {
    format!(", target {target}: {}", word(figure <= target))
}

/// Prints each figure at a size and at ten times that.
pub fn grow(size: u32, mut measure: impl FnMut(u32) -> Vec<(&'static str, f64)>) {
    let small = measure(size);
    let large = measure(size * 10);
    println!("  {:50} {size:>9} {:>9}    factor", "", size * 10);
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        let factor = if small > 0.0 { format!("{:.1}", large / small) } else { "-".to_owned() };
        println!("  {what:50} {small:9.2} {large:9.2} {factor:>9}");
    }
}
