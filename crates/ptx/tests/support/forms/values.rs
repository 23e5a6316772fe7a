//! Edge and random values for each kind of input. They are the same on every run and every machine.

/// The bits of exponent and of fraction.
fn layout(kind: &str) -> Option<(u32, u32)> {
    match kind.trim_end_matches("x2") {
        "f16" => Some((5, 10)),
        "bf16" => Some((8, 7)),
        "f32" => Some((8, 23)),
        "f64" => Some((11, 52)),
        _ => None,
    }
}

/// The floats of type `ty` that are packed in `bits`.
pub(super) fn floats(ty: &str, bits: u64) -> Vec<f64> {
    let (exponent, fraction) = layout(ty).expect("a float type");
    let (width, top) = (1 + exponent + fraction, (1 << exponent) - 1);
    let one = |bits: u64| {
        let (biased, digits) = ((bits >> fraction) as i32 & top, bits & ((1 << fraction) - 1));
        let significand = digits as f64 / (1_u64 << fraction) as f64 + f64::from(biased.min(1));
        let magnitude = match digits {
            _ if biased < top => significand * 2_f64.powi(biased.max(1) - top / 2),
            0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits >> (width - 1) & 1 == 0 { magnitude } else { -magnitude }
    };
    (0..64 / width).map(|index| one(bits >> (index * width))).collect()
}

/// SplitMix64, so that recorded results do not depend on another crate's generator.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// A float whose exponent is from `least` up to `most`.
    fn float(&mut self, (exponent, fraction): (u32, u32), least: i64, most: i64) -> u64 {
        let bias = (1 << (exponent - 1)) - 1;
        let biased = bias + least + (self.next() % (most - least + 1) as u64) as i64;
        // Short fractions make ties and exact results.
        let dropped = if self.next() & 3 == 0 { self.next() % u64::from(fraction) } else { 0 };
        let digits = (self.next() & ((1 << fraction) - 1)) >> dropped << dropped;
        (self.next() & 1) << (exponent + fraction)
            | (biased.clamp(0, 2 * bias) as u64) << fraction
            | digits
    }

    fn value(&mut self, kind: &str) -> u64 {
        if let Some(half) = kind.strip_suffix("x2") {
            return self.value(half) & 0xffff | self.value(half) << 16;
        }
        if let Some(ty) = kind.strip_prefix("small ") {
            let one = |random: &mut Self| random.float(layout(ty).expect("a float type"), -4, 0);
            return match ty {
                "f64" => one(self),
                "f32" => one(self) | one(self) << 32,
                _ => (0..4).fold(0, |all, _| all << 16 | one(self)),
            };
        }
        match (layout(kind), self.next() % 8) {
            _ if kind == "count" => self.next() % 72,
            _ if kind == "lane" => self.next() % 32,
            _ if kind == "few" => self.next() % 3,
            (Some(layout), 0..3) => self.float(layout, -3, 3),
            (Some(layout), 3..5) => self.float(layout, -26, 65),
            (Some(layout), 5) => self.float(layout, -152, -120),
            (None, 0..3) => (self.next() as i64 >> (self.next() % 64)) as u64,
            (_, 6) => edges(kind)[self.next() as usize % 24],
            _ => self.next(),
        }
    }
}

fn edges(kind: &str) -> [u64; 24] {
    let Some((exponent, fraction)) = layout(kind) else {
        let top = 1_u64 << (kind[1..].parse().unwrap_or(32) - 1);
        let some = [0, 1, 2, 31, 32, 127, 255, 0x7fff, 0xff_ffff, top / 2, top - 2, top - 1];
        return std::array::from_fn(
            |index| if index < 12 { some[index] } else { !some[index - 12] },
        );
    };
    let (unit, infinity) = (1_u64 << fraction, ((1_u64 << exponent) - 1) << fraction);
    let (one, half) = (infinity / 2 - unit / 2, unit / 2);
    let small = [0, 1, unit - 1, unit, one - unit, one - 1];
    let large = [one, one + half, infinity - 1, infinity, infinity + 1, infinity + half + 5];
    std::array::from_fn(|index| {
        [small, large][index / 6 % 2][index % 6] | (index as u64 / 12) << (exponent + fraction)
    })
}

/// Every pair of edge values for the first two inputs, and then random ones.
pub(super) fn draw(kinds: &[&str], count: usize) -> Vec<[u64; 4]> {
    let mut random = Random(7);
    let mut one = |thread: usize, input: usize| match kinds.get(input) {
        None => 0,
        Some(&kind)
            if thread < 576
                && input < 2
                && kind.len() <= 4
                && kind.ends_with(['2', '4', '6', '8']) =>
        {
            edges(kind)[[thread % 24, thread / 24][input]]
        }
        Some(kind) => random.value(kind),
    };
    (0..count).map(|thread| std::array::from_fn(|input| one(thread, input))).collect()
}
