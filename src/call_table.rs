//! The table that tells a backtrace what each return address stands for.

use cranelift_sjlj_runtime::abi::backtrace::{CallRow, FunctionRow, Table};
use cranelift_sjlj_runtime::jit::Registration;

use crate::compiled::{Calls, Part};

/// Puts code that you have placed yourself into backtraces, until this is dropped. An `SjljModule`
/// does that by itself.
#[derive(Debug)]
#[must_use = "dropping it takes the code out of backtraces"]
pub struct CallTable {
    _registration: Registration,
}

impl CallTable {
    /// Registers each part, with the name to show for its function and the address of its bytes.
    /// Give it every part of a function that was compiled with
    /// [`Config::backtraces`](crate::Config::backtraces), and many functions at once if you can.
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

        let mut name_offset = CallRow::HIDDEN.to_le_bytes();
        if !calls.are_hidden {
            name_offset = narrow(self.names.len());
            self.names.extend(name.bytes().chain([0]));
        }
        for (return_offset, source_loc) in &calls.sites {
            self.calls.extend(return_offset.to_le_bytes());
            self.calls.extend(source_loc.bits().to_le_bytes());
            self.calls.extend(name_offset);
        }
        Some(place)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let set_by_runtime = [0; std::mem::offset_of!(Table, functions)];
        [
            &set_by_runtime[..],
            &count::<FunctionRow>(&self.functions),
            &count::<CallRow>(&self.calls),
            &self.functions,
            &self.calls,
            &self.names,
        ]
        .concat()
    }

    /// # Safety
    ///
    /// As for [`CallTable::register`].
    #[expect(unsafe_code, reason = "a walk trusts the addresses")]
    pub(crate) unsafe fn register(&self) -> CallTable {
        let mut bytes = self.encode();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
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
