//! Trees, hashing, formatting and trait objects, until killed.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hint::black_box;

fn entry(number: u64) -> Box<dyn Display> {
    match number % 3 {
        0 => Box::new(number % 211),
        1 => Box::new((number % 97) as f64 / 8.0),
        _ => Box::new(format!("item-{:x}", number % 151)),
    }
}

fn main() {
    let mut state = 1_u64;
    loop {
        let mut ordered = BTreeMap::<String, u64>::new();
        let mut hashed = HashMap::<String, u64>::new();
        for _ in 0..400 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let name = entry(state >> 33).to_string();
            *hashed.entry(name.to_uppercase()).or_default() += 1;
            *ordered.entry(name).or_default() += 1;
        }
        let mut numbers: Vec<f64> = ordered.keys().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_by(f64::total_cmp);
        black_box((numbers, hashed));
    }
}
