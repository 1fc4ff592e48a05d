//! The unwind codes of Windows on x86-64.

const VERSION: u8 = 1;
const HAS_UNWIND_HANDLER: u8 = 2 << 3;
const IS_CHAINED: u8 = 4 << 3;

/// The contents of `.pdata` and `.xdata` for one function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Windows {
    /// The start and end of a piece of the code, and the offset of its codes. A place that no piece
    /// covers has its return address on top of the stack.
    pub(crate) pieces: Vec<[u32; 3]>,
    pub(super) codes: Vec<u8>,
    /// The 32-bit fields of `codes` that take an address within the image.
    pub(super) addresses: Vec<(usize, Place)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Code(u32),
    Codes(u32),
    /// The runtime's routine for foreign unwinds.
    Routine,
}

/// One step of an unwind. Registers have their numbers in machine code.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Pop(u8),
    /// Adds to the stack pointer.
    Free(u32),
    /// Sets the stack pointer to the base.
    Base,
    /// Loads a register from this far above the base.
    Load(u8, u32),
    LoadVector(u8, u32),
}

/// How to unwind a piece of code. The return address is popped after the last step.
pub(crate) struct Codes {
    /// The base is this many bytes, a multiple of 16, below what this register points to.
    pub(crate) base: (u8, u8),
    /// In the unwinder's order, each with the offset from which it applies.
    pub(crate) steps: Vec<(u8, Code)>,
}

impl Codes {
    /// Steps that apply from the first instruction.
    pub(crate) fn throughout(base: u8, steps: impl IntoIterator<Item = Code>) -> Self {
        Self {
            base: (base, 0),
            steps: steps.into_iter().map(|step| (0, step)).collect(),
        }
    }

    fn encode(&self, flags: u8, bytes: &mut Vec<u8>) {
        let mut slots = Vec::new();
        for &(offset, step) in &self.steps {
            // A near operand is scaled, and takes one slot. A far one is not, and takes two.
            let near = |value: u32, scale| {
                u16::try_from(value / scale)
                    .ok()
                    .filter(|_| value.is_multiple_of(scale))
            };
            let sized =
                |value: u32, scale, [if_near, if_far]: [(u8, u8); 2]| match near(value, scale) {
                    Some(scaled) => (if_near, vec![scaled]),
                    None => (if_far, vec![value as u16, (value >> 16) as u16]),
                };
            let ((operation, detail), operand) = match step {
                Code::Pop(register) => ((0, register), Vec::new()),
                Code::Free(size @ ..=128) => ((2, (size / 8 - 1) as u8), Vec::new()),
                Code::Free(size) => sized(size, 8, [(1, 0), (1, 1)]),
                Code::Base => ((3, 0), Vec::new()),
                Code::Load(register, at) => sized(at, 8, [(4, register), (5, register)]),
                Code::LoadVector(register, at) => sized(at, 16, [(8, register), (9, register)]),
            };
            slots.push([offset, detail << 4 | operation]);
            slots.extend(operand.into_iter().map(u16::to_le_bytes));
        }
        let prologue = self.steps.first().map_or(0, |&(offset, _)| offset);
        let (register, below) = self.base;
        bytes.extend([
            VERSION | flags,
            prologue,
            slots.len() as u8,
            below | register,
        ]);
        slots.resize(slots.len().next_multiple_of(2), [0; 2]);
        bytes.extend(slots.concat());
    }
}

impl Windows {
    /// Adds a piece. The handler of one with `unwind_data` gets the code's address, and then that.
    pub(crate) fn add(
        &mut self,
        [start, end]: [u32; 2],
        codes: &Codes,
        unwind_data: Option<&[u32]>,
    ) {
        self.pieces.push([start, end, self.codes.len() as u32]);
        codes.encode(
            unwind_data.map_or(0, |_| HAS_UNWIND_HANDLER),
            &mut self.codes,
        );
        if let Some(unwind_data) = unwind_data {
            self.refer_to([Place::Routine, Place::Code(0)]);
            (self.codes).extend(unwind_data.iter().flat_map(|word| word.to_le_bytes()));
        }
    }

    /// Adds a piece that goes on in the frame of the piece numbered `primary`. An unwind takes the steps
    /// of each link and then the primary's. The first link must have the primary's base.
    pub(super) fn add_continuation(
        &mut self,
        [start, end]: [u32; 2],
        links: &[Codes],
        primary: usize,
    ) {
        const ENTRY_SIZE: u32 = 12;
        self.pieces.push([start, end, self.codes.len() as u32]);
        let [start, end, last] = self.pieces[primary];
        let mut links = links.iter().peekable();
        while let Some(link) = links.next() {
            link.encode(IS_CHAINED, &mut self.codes);
            let next = (links.peek()).map_or(last, |_| self.codes.len() as u32 + ENTRY_SIZE);
            self.refer_to([Place::Code(start), Place::Code(end), Place::Codes(next)]);
        }
    }

    fn refer_to(&mut self, places: impl IntoIterator<Item = Place>) {
        for place in places {
            self.addresses.push((self.codes.len(), place));
            self.codes.extend([0; 4]);
        }
    }
}
