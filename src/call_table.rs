//! The table that tells a backtrace, or a throw in the walk model, what each return address stands for.

use std::mem::offset_of;

use cranelift_sjlj_runtime::abi::backtrace::{CallRow, FunctionRow, Table};
use cranelift_sjlj_runtime::jit::Registration;

use crate::compiled::{Calls, Part};

/// Puts code that you have placed yourself into backtraces, and lets throws find its handlers in the walk model,
/// until this is dropped. An `SjljModule` does that by itself.
#[derive(Debug)]
#[must_use = "dropping it hides the code from backtraces and from the walk model's throws"]
pub struct CallTable {
    _registration: Registration,
}

impl CallTable {
    /// Registers each part, with the name to show for its function and the address of its bytes.
    /// Give it every part of a function that was compiled with
    /// [`Config::backtraces`](crate::Config::backtraces) or in the walk model, and many functions at once if you can.
    ///
    /// # Safety
    ///
    /// Each part's code is at its address in this process, and stays there until the result is dropped.
    #[expect(unsafe_code, reason = "a walk trusts the addresses")]
    pub unsafe fn register<'a>(
        parts: impl IntoIterator<Item = (&'a str, &'a Part, *const u8)>,
    ) -> Self {
        let mut rows = Rows::default();
        for (name, part, address) in parts {
            rows.add(name, &part.calls, address.addr() as u64);
        }
        // SAFETY: the caller's contract.
        unsafe { rows.register() }
    }
}

/// A table, as it is collected. Every target that has backtraces is little-endian.
#[derive(Default)]
pub(crate) struct Rows {
    functions: Vec<u8>,
    calls: Vec<u8>,
    names: Vec<u8>,
    /// As far as the last call in the walk model.
    walked: Vec<u64>,
}

impl Rows {
    /// Returns where in the table `start` is, unless the function makes no calls and so has no row.
    pub(crate) fn add(&mut self, name: &str, calls: &Calls, start: u64) -> Option<usize> {
        if calls.sites.is_empty() {
            return None;
        }
        let place = size_of::<Table>() + self.functions.len();
        self.functions.extend(start.to_le_bytes());
        self.functions.extend(count::<CallRow>(&self.calls));
        self.functions.extend(narrow(calls.sites.len()));

        if !calls.walked.is_empty() {
            self.walked
                .resize(self.calls.len() / size_of::<CallRow>(), 0);
            self.walked.extend(calls.walked.iter().map(|call| call.0));
        }

        let mut name_offset = CallRow::HIDDEN.to_le_bytes();
        if !calls.are_hidden {
            name_offset = narrow(self.names.len());
            self.names.extend(name.bytes().chain([0]));
        }
        for (return_offset, source_loc) in &calls.sites {
            self.calls.extend(return_offset.to_le_bytes());
            // Cranelift's own number for no location depends on its version.
            let bits = if source_loc.is_default() {
                u32::MAX
            } else {
                source_loc.bits()
            };
            self.calls.extend(bits.to_le_bytes());
            self.calls.extend(name_offset);
        }
        Some(place)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let set_by_runtime = [0; offset_of!(Table, functions)];
        let mut bytes = [
            &set_by_runtime[..],
            &count::<FunctionRow>(&self.functions),
            &count::<CallRow>(&self.calls),
            &0_u64.to_le_bytes(),
            &self.functions,
            &self.calls,
            &self.names,
        ]
        .concat();
        let end = bytes.len().next_multiple_of(8);
        bytes.resize(end, 0);
        if !self.walked.is_empty() {
            bytes[offset_of!(Table, walked_calls)..][..8]
                .copy_from_slice(&(end as u64).to_le_bytes());
            bytes.extend(self.walked.iter().flat_map(|word| word.to_le_bytes()));
            bytes.resize(end + 8 * (self.calls.len() / size_of::<CallRow>()), 0);
        }
        bytes
    }

    /// # Safety
    ///
    /// As for [`CallTable::register`].
    #[expect(unsafe_code, reason = "a walk trusts the addresses")]
    pub(crate) unsafe fn register(&self) -> CallTable {
        let bytes = self.encode();
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        CallTable {
            // SAFETY: `encode` lays the table out, and the rest is the caller's contract.
            _registration: unsafe { Registration::new(words.collect()) },
        }
    }
}

fn count<Row>(rows: &[u8]) -> [u8; 4] {
    narrow(rows.len() / size_of::<Row>())
}

fn narrow(number: usize) -> [u8; 4] {
    let number = u32::try_from(number).expect("a table has under 4 GiB of names, and fewer calls");
    number.to_le_bytes()
}
