//! Medians, spreads and Markdown.

pub struct Table(pub String);

impl Table {
    pub fn new(heads: &[&str]) -> Self {
        Self(format!("| {} |\n|{}\n", heads.join(" | "), " --- |".repeat(heads.len())))
    }

    pub fn row(&mut self, cells: &[String]) {
        self.0 += &format!("| {} |\n", cells.join(" | "));
    }
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The median, and half the interquartile range as a share of it.
pub fn spread(samples: &[f64], decimals: usize) -> String {
    let half_range = (quantile(samples, 0.75) - quantile(samples, 0.25)) / 2.0;
    format!("{:.decimals$} ±{:.0}%", median(samples), 100.0 * half_range / median(samples))
}

/// The median of each round's own ratio, which cancels what slowed a whole round.
pub fn ratio(over: &[f64], under: &[f64]) -> f64 {
    median(&over.iter().zip(under).map(|(over, under)| over / under).collect::<Vec<f64>>())
}

/// Each contender's samples. They take turns within a round, and a different one starts each round.
pub fn interleave(
    rounds: usize,
    contenders: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> Vec<Vec<f64>> {
    let mut samples = vec![Vec::new(); contenders];
    for contender in
        (0..rounds).flat_map(|round| (0..contenders).map(move |turn| (round + turn) % contenders))
    {
        samples[contender].push(measure(contender));
    }
    samples
}
