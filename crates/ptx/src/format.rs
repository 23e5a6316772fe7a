//! The conversions of C's `printf`.

/// The most that a width or a precision counts for.
const WIDEST: usize = 4096;

/// What a directive takes from the argument list.
pub(crate) enum Argument {
    /// A number of this many bytes.
    Number(usize),
    /// The address of a string, of which no more than this many bytes are read.
    String(usize),
}

/// One conversion, such as `%-8.3f`.
pub(crate) struct Directive {
    flags: String,
    width: usize,
    precision: Option<usize>,
    /// Whether the width and the precision are `*`.
    stars: [bool; 2],
    /// The bits of an integer argument.
    bits: u32,
    conversion: char,
}

impl Directive {
    /// Reads what follows a `%`, and returns the rest.
    pub(crate) fn parse(mut text: &str) -> Option<(Self, &str)> {
        let mut take = |set: &str| {
            let (taken, rest) =
                text.split_at(text.find(|c| !set.contains(c)).unwrap_or(text.len()));
            text = rest;
            taken
        };
        let (flags, width) = (take("-+ #0").into(), take("0123456789*"));
        let precision = (!take(".").is_empty()).then(|| take("0123456789*"));
        let bits = match take("hlLzjt") {
            "" => 32,
            "h" => 16,
            "hh" => 8,
            _ => 64,
        };
        let conversion = text.chars().next().filter(|&c| "diuoxXcspfFeEgGaA".contains(c))?;
        let count = |digits: &str| digits.parse().unwrap_or(0).min(WIDEST);
        let stars = [width == "*", precision == Some("*")];
        let (width, precision) = (count(width), precision.map(count));
        Some((Self { flags, width, precision, stars, bits, conversion }, &text[1..]))
    }

    /// Takes a width or a precision that is `*` from the argument list.
    pub(crate) fn fill_stars<E>(
        &mut self,
        mut next: impl FnMut() -> Result<i32, E>,
    ) -> Result<(), E> {
        if self.stars[0] {
            let width = next()?;
            self.flags.extend((width < 0).then_some('-'));
            self.width = (width.unsigned_abs() as usize).min(WIDEST);
        }
        if self.stars[1] {
            self.precision = usize::try_from(next()?).ok().map(|digits| digits.min(WIDEST));
        }
        Ok(())
    }

    pub(crate) fn argument(&self) -> Argument {
        match self.conversion {
            's' => Argument::String(self.precision.unwrap_or(usize::MAX)),
            'd' | 'i' | 'u' | 'o' | 'x' | 'X' | 'c' if self.bits < 64 => Argument::Number(4),
            _ => Argument::Number(8),
        }
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.pad("", text, false)
    }

    fn pad(&self, prefix: &str, body: &str, may_fill: bool) -> String {
        let gap = self.width.saturating_sub(prefix.len() + body.len());
        if self.has('-') {
            format!("{prefix}{body}{}", " ".repeat(gap))
        } else if self.has('0') && may_fill {
            format!("{prefix}{}{body}", "0".repeat(gap))
        } else {
            format!("{}{prefix}{body}", " ".repeat(gap))
        }
    }

    fn sign(&self, negative: bool) -> &'static str {
        let signs = [("-", negative), ("+", self.has('+')), (" ", self.has(' '))];
        signs.into_iter().find(|&(_, is)| is).map_or("", |(sign, _)| sign)
    }

    pub(crate) fn number(&self, bits: u64) -> String {
        let unused = 64 - self.bits;
        let (signed, value) = ((bits << unused) as i64 >> unused, bits << unused >> unused);
        let marked = |prefix| if self.has('#') && value != 0 { prefix } else { "" };
        let text = match self.conversion.to_ascii_lowercase() {
            'c' => self.text(&char::from(bits as u8).to_string()),
            'p' if bits == 0 => self.text("(nil)"),
            'p' => self.text(&format!("{bits:#x}")),
            'd' | 'i' => self.integer(self.sign(signed < 0), &signed.unsigned_abs().to_string()),
            'u' => self.integer("", &value.to_string()),
            'o' => self.integer("", &format!("{}{value:o}", marked("0"))),
            'x' => self.integer(marked("0x"), &format!("{value:x}")),
            style => self.float(style, f64::from_bits(bits)),
        };
        if self.conversion.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }

    fn integer(&self, prefix: &str, digits: &str) -> String {
        let (digits, least) =
            (if digits == "0" { "" } else { digits }, self.precision.unwrap_or(1));
        self.pad(prefix, &format!("{digits:0>least$}"), self.precision.is_none())
    }

    fn float(&self, style: char, value: f64) -> String {
        let (sign, value) = (self.sign(value.is_sign_negative()), value.abs());
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let scientific = |digits: usize| {
            let text = format!("{value:.digits$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            (mantissa.to_owned(), exponent.parse::<i32>().unwrap_or_default())
        };
        let with_exponent =
            |(mantissa, exponent): (String, i32)| (mantissa, format!("e{exponent:+03}"));
        let precision = self.precision.unwrap_or(6);
        let (mut digits, suffix) = match style {
            'f' => (format!("{value:.precision$}"), String::new()),
            'e' => with_exponent(scientific(precision)),
            'a' => hexadecimal(value, self.precision),
            _ => match scientific(precision.max(1) - 1) {
                (_, exponent) if (-4..precision.max(1) as i32).contains(&exponent) => {
                    let decimals = (precision.max(1) as i32 - 1 - exponent) as usize;
                    (format!("{value:.decimals$}"), String::new())
                }
                other => with_exponent(other),
            },
        };
        let is_shortest =
            style == 'g' && !self.has('#') || style == 'a' && self.precision.is_none();
        if is_shortest && digits.contains('.') {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        digits.extend((self.has('#') && !digits.contains('.')).then_some('.'));
        let prefix = format!("{sign}{}", if style == 'a' { "0x" } else { "" });
        self.pad(&prefix, &(digits + &suffix), true)
    }
}

/// The digits and the exponent of `%a`.
fn hexadecimal(value: f64, precision: Option<usize>) -> (String, String) {
    let (biased, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
    let exponent = if value == 0.0 { 0 } else { biased.max(1) - 1023 };
    let (wanted, significand) = (precision.unwrap_or(13), fraction | u64::from(biased != 0) << 52);
    let kept = wanted.min(13);
    let rounded = (significand as f64 / 16_f64.powi(13 - kept as i32)).round_ties_even() as u64;
    let mut digits = format!("{rounded:0width$x}{}", "0".repeat(wanted - kept), width = kept + 1);
    if wanted > 0 {
        digits.insert(1, '.');
    }
    (digits, format!("p{exponent:+}"))
}

#[cfg(test)]
mod tests {
    use super::Directive;
    use rstest::rstest;

    #[rstest]
    #[case("d", -5_i32 as u32 as u64, "-5")]
    #[case("+05d", 42, "+0042")]
    #[case("-6.3lld", 7, "007   ")]
    #[case(".0d", 0, "")]
    #[case("hhu", 0x1ff, "255")]
    #[case("#X", 255, "0XFF")]
    #[case("#o", 8, "010")]
    #[case("3c", 65, "  A")]
    #[case("p", 4096, "0x1000")]
    #[case("8.2f", 2.675_f64.to_bits(), "    2.67")]
    #[case("E", 12345.678_f64.to_bits(), "1.234568E+04")]
    #[case("g", 100_000_f64.to_bits(), "100000")]
    #[case("g", 1e6_f64.to_bits(), "1e+06")]
    #[case("g", 0.00012_f64.to_bits(), "0.00012")]
    #[case("a", 1.5_f64.to_bits(), "0x1.8p+0")]
    #[case("05f", f64::NEG_INFINITY.to_bits(), " -inf")]
    fn numbers_print_as_in_c(#[case] directive: &str, #[case] bits: u64, #[case] text: &str) {
        assert_eq!(Directive::parse(directive).unwrap().0.number(bits), text);
    }
}
