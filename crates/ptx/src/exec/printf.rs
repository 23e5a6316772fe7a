//! The system calls `vprintf` and `__assertfail`.

use super::frame::{Frame, Word};
use super::register::UNTAGGED;
use super::step::Step;
use super::transfer::{Pointers, Request};
use crate::format::{Argument, Directive};
use crate::lanes::{Mask, each};
use crate::program::{Call, Span};
use crate::{Action, Error, FindingKind, Result, address, limits};

/// The length at which a string with no NUL is cut.
const STRING_BYTES: usize = 1 << 16;

impl Step<'_, '_> {
    pub(super) fn printf(&mut self, call: &Call, lanes: Mask) -> Result<()> {
        for lane in each(lanes) {
            let format = self.argument(&call.arguments[0], 8, lane)?;
            let list = self.argument(&call.arguments[1], 8, lane)?;
            let count = if format == 0 { u64::MAX } else { self.print(format, list, lane)? };
            if let Some(result) = call.results.first().filter(|result| !result.is_empty()) {
                self.warp.frames[self.path.frame].local[Frame::word(result.start, lane)] =
                    Word { value: count, unwritten: 0, has_origin: false, tag: UNTAGGED };
            }
        }
        Ok(())
    }

    /// Prints for one thread, and returns the count of arguments, as CUDA's `printf` does.
    fn print(&mut self, format: u64, list: u64, lane: usize) -> Result<u64> {
        let format = self.string(format, STRING_BYTES, lane)?;
        let (mut rest, mut offset, mut count) = (format.as_str(), 0_u64, 0);
        let mut next = |step: &mut Self, size: usize| {
            let start = offset.next_multiple_of(size as u64);
            (offset, count) = (start + size as u64, count + 1);
            step.peek(list.wrapping_add(start), size, lane)
        };
        while let Some((text, after)) = rest.split_once('%') {
            self.output(text);
            let Some((mut directive, after)) = Directive::parse(after) else {
                self.output("%");
                rest = after.strip_prefix('%').unwrap_or(after);
                continue;
            };
            directive.fill_stars(|| next(self, 4).map(|value| value as i32))?;
            let text = match directive.argument() {
                Argument::Number(size) => directive.number(next(self, size)?),
                Argument::String(most) => match next(self, 8)? {
                    0 => directive.text("(null)"),
                    address => {
                        directive.text(&self.string(address, most.min(STRING_BYTES), lane)?)
                    }
                },
            };
            self.output(&text);
            rest = after;
            if self.machine.work >= self.machine.launch.budget {
                break;
            }
        }
        self.output(rest);
        Ok(count)
    }

    fn output(&mut self, text: &str) {
        self.machine.work += 32 * text.len() as u64;
        let outcome = &mut self.machine.outcome;
        outcome.output_truncated |= outcome.output.len() + text.len() > limits::OUTPUT_BYTES;
        if !outcome.output_truncated {
            outcome.output += text;
        }
    }

    /// The finding for a call of `__assertfail`.
    pub(super) fn assert_failure(&mut self, call: &Call, lane: usize) -> Result<Error> {
        let mut text = |index: usize| match self.argument(&call.arguments[index], 8, lane)? {
            0 => Ok(String::new()),
            address => self.string(address, STRING_BYTES, lane),
        };
        let (condition, file, function) = (text(0)?, text(1)?, text(3)?);
        let line = self.argument(&call.arguments[2], 4, lane)?;
        let why = format!("{file}:{line}: {function}: Assertion `{condition}` failed");
        Ok(self.finding(FindingKind::Assert, Action::Run, lane).because(why).into())
    }

    fn argument(&mut self, span: &Span, size: usize, lane: usize) -> Result<u64> {
        let window = self.warp.frames[self.path.frame].link.first_window;
        self.peek(address::LOCAL + address::window_start(window) + span.start as u64, size, lane)
    }

    /// Reads up to 8 bytes for one lane, as a load whose result is used.
    fn peek(&mut self, address: u64, size: usize, lane: usize) -> Result<u64> {
        self.machine.work += 32;
        let from = Pointers { addresses: [address; 32], tags: [UNTAGGED; 32] };
        self.with_data(|step, data| {
            step.fetch(
                &from,
                Request { size, action: Action::Read, strong: None },
                1 << lane,
                data,
            )?;
            match data.tainted {
                0 => Ok(data.words[0][lane] & u64::MAX >> (64 - 8 * size)),
                _ => Err(step.undefined(data.origins[lane], lane, "what is printed")),
            }
        })
    }

    fn string(&mut self, address: u64, most: usize, lane: usize) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < most {
            match self.peek(address.wrapping_add(bytes.len() as u64), 1, lane)? {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
