//! Splits its time 60/30/10 over three call paths. Usage: split ROUNDS

use std::hint::black_box;

#[inline(always)]
fn scramble(state: u64) -> u64 {
    state.wrapping_mul(6364136223846793005).wrapping_add(state >> 29)
}

#[inline(never)]
fn spin(rounds: u64) -> u64 {
    (0..black_box(rounds)).fold(rounds, |state, _| scramble(state))
}

#[inline(never)]
fn tokenize(unit: u64) -> u64 {
    black_box(spin(6 * unit))
}

#[inline(never)]
fn parse(unit: u64) -> u64 {
    black_box(tokenize(unit))
}

#[inline(never)]
fn render(unit: u64) -> u64 {
    black_box(spin(3 * unit))
}

#[inline(never)]
fn flush(unit: u64) -> u64 {
    black_box(spin(unit))
}

#[inline(never)]
fn work(rounds: u64) -> u64 {
    let mut total = 0;
    for round in 0..rounds {
        let unit = 20_000 + round * 7919 % 20_000;
        total ^= parse(unit) ^ render(unit) ^ flush(unit);
    }
    total
}

fn main() {
    black_box(work(std::env::args().nth(1).and_then(|rounds| rounds.parse().ok()).unwrap_or(1)));
}
