//! `sample`, `sampleBy` and `randomSplit`.

use headrace_functions::types::contains;
use headrace_plan::expr::{Call, WindowSpec};
use headrace_plan::shorthand::{Steps, case, double, lambda, long, over, sort_key};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

use super::literal::literal;
use super::{Translator, at, by_columns, input, required};
use crate::wire;

const DRAW: &str = "\0draw";
const MOST_COPIES: f64 = 100.0;

impl Translator<'_> {
    pub(super) fn sample(&mut self, sample: &wire::Sample) -> Result<Relation> {
        let source = self.input(&sample.input)?;
        let (lower, upper, seed) = (sample.lower_bound, sample.upper_bound, sample.seed);
        let most = if sample.with_replacement() { MOST_COPIES } else { 1.0 + 1e-6 };
        if !(0.0..=most).contains(&(upper - lower)) {
            return Err(Error::invalid(format!(
                "A sample's fraction must be from 0 to {most:.0}, not {}.",
                upper - lower
            )));
        }
        if sample.with_replacement() {
            let rows = source.set(DRAW, random(seed));
            return Ok(rows.set(DRAW, Expr::call("explode", [copies(upper - lower)])).without([DRAW]));
        }
        let drawn = move |rows: Relation| {
            let bounds = [(">=", lower), ("<", upper)]
                .map(|(test, bound)| Expr::call(test, [Expr::column(DRAW), double(bound)]));
            rows.filter(Expr::call("and", bounds)).without([DRAW])
        };
        Ok(match sample.deterministic_order {
            true => by_columns(source, move |fields, _| Ok(drawn(input(0).set(DRAW, lasting_draw(fields, seed))))),
            false => drawn(source.set(DRAW, random(seed))),
        })
    }

    pub(super) fn sample_by(&mut self, sample: &wire::StatSampleBy) -> Result<Relation> {
        let rows = self.input(&sample.input)?.set(DRAW, random(sample.seed));
        let stratum = self.expr(required(sample.col.as_ref())?)?;
        let mut branches = Vec::new();
        for own in &sample.fractions {
            if !(0.0..=1.0).contains(&own.fraction) {
                return Err(Error::invalid(format!("A sample's fraction must be from 0 to 1, not {}.", own.fraction)));
            }
            let is_own = Expr::call("<=>", [stratum.clone(), literal(required(own.stratum.as_ref())?)?]);
            branches.push((is_own, double(own.fraction)));
        }
        Ok(rows.filter(Expr::call("<", [Expr::column(DRAW), case(branches, double(0.0))])).without([DRAW]))
    }
}

fn random(seed: Option<i64>) -> Expr {
    Expr::call("rand", seed.map(long))
}

/// A number from 0 up to 1 that does not depend on the order of the rows, so that the parts of a split never overlap.
fn lasting_draw(fields: &[Field], seed: Option<i64>) -> Expr {
    const STEPS: i64 = 1 << 53;
    let hashable =
        |(index, field): (usize, &Field)| match contains(&field.data_type, &|own| matches!(own, DataType::Map(..))) {
            true => at(index).cast(DataType::String),
            false => at(index),
        };
    let hash = Expr::call("xxhash64", fields.iter().enumerate().map(hashable).chain([long(seed.unwrap_or(0))]));
    // Equal rows each get their own.
    let order_by = vec![sort_key(hash.clone(), true)];
    let window = WindowSpec { partition_by: vec![hash.clone()], order_by, frame: None };
    let copy = over(Call::new("row_number", []), window);
    Expr::call("/", [Expr::call("pmod", [Expr::call("xxhash64", [hash, copy]), long(STEPS)]), double(STEPS as f64)])
}

/// An array whose length has a Poisson distribution: the steps of that distribution that the draw has passed.
fn copies(mean: f64) -> Expr {
    let (mut chance, mut total, mut steps) = ((-mean).exp(), 0.0, Vec::new());
    while steps.len() as f64 <= mean || chance > 1e-15 {
        total += chance;
        steps.push(double(total));
        chance *= mean / steps.len() as f64;
    }
    let is_passed = Expr::call("<=", [Expr::column("step"), Expr::column(DRAW)]);
    Expr::call("filter", [Expr::call("array", steps), lambda(&["step"], is_passed)])
}
