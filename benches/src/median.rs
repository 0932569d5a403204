//! The median of some measurements, with its confidence interval.

use std::fmt;

/// A median, and half the width of its 95% confidence interval.
#[derive(Clone, Copy)]
pub struct Median {
    pub value: f64,
    pub margin: f64,
}

impl Median {
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let middle = values.len() / 2;
        // The number of values below the true median is binomial.
        let ranks = (0.98 * (values.len() as f64).sqrt()).ceil() as usize;
        let high = values[(middle + ranks).min(values.len() - 1)];
        Self { value: values[middle], margin: (high - values[middle.saturating_sub(ranks)]) / 2.0 }
    }

    pub fn geometric_mean(all: &[Self]) -> Self {
        let count = all.len() as f64;
        let value = (all.iter().map(|median| median.value.ln()).sum::<f64>() / count).exp();
        let squares = all.iter().map(|median| (median.margin / median.value).powi(2));
        Self { value, margin: value * squares.sum::<f64>().sqrt() / count }
    }
}

impl fmt::Display for Median {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = if self.value < 1.2 { 3 } else { 2 };
        f.pad(&format!("{:.decimals$}±{:.decimals$}", self.value, self.margin))
    }
}
