//! Reads a function's exception tables (its language-specific data area) in the SjLj format.
//!
//! The personality routines read them from memory and the tool from a slice. `docs/abi.md` has
//! the format.

/// `DW_EH_PE_omit`: the field is absent.
pub const OMITTED: u8 = 0xff;

/// A type-table entry that stands for a tag, as opposed to a type-info address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TagEntry {
    /// The tag in the exception table.
    pub tag: u32,
    /// Whether the context's matcher decides, rather than equality.
    pub ask_matcher: bool,
    /// Whether panics and foreign exceptions fail to match, without a question to the matcher.
    pub spare_matcher: bool,
    /// Whether equality decides for an owned value, whose payload the matcher would misread.
    pub hides_owned: bool,
    /// Where in the function context the matcher's `context` argument is; 0 if there is none.
    pub context_offset: u32,
}

impl TagEntry {
    const IS_TAG: u64 = 1 << 63;
    const ASK_MATCHER: u64 = 1 << 62;
    const SPARE_MATCHER: u64 = 1 << 61;
    const HIDES_OWNED: u64 = 1 << 60;
    const OFFSET_MASK: u32 = (1 << 28) - 1;

    /// The entry as it stands in the table.
    pub fn encode(self) -> u64 {
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        Self::IS_TAG
            | flag(self.ask_matcher, Self::ASK_MATCHER)
            | flag(self.spare_matcher, Self::SPARE_MATCHER)
            | flag(self.hides_owned, Self::HIDES_OWNED)
            | u64::from(self.context_offset & Self::OFFSET_MASK) << 32
            | u64::from(self.tag)
    }

    /// Reads an entry; `None` for an address.
    pub fn decode(word: u64) -> Option<Self> {
        (word & Self::IS_TAG != 0).then_some(Self {
            tag: word as u32,
            ask_matcher: word & Self::ASK_MATCHER != 0,
            spare_matcher: word & Self::SPARE_MATCHER != 0,
            hides_owned: word & Self::HIDES_OWNED != 0,
            context_offset: (word >> 32) as u32 & Self::OFFSET_MASK,
        })
    }
}

/// The tables end early, overflow, or use a feature that SjLj tables do not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// Where the tables' bytes come from.
pub trait Source: Copy {
    /// The byte at `offset` from the start, if there is one.
    fn byte(self, offset: usize) -> Option<u8>;
}

impl Source for &[u8] {
    fn byte(self, offset: usize) -> Option<u8> {
        self.get(offset).copied()
    }
}

#[derive(Clone, Copy)]
struct Cursor<S> {
    source: S,
    offset: usize,
}

impl<S: Source> Cursor<S> {
    fn byte(&mut self) -> Result<u8, Malformed> {
        let byte = self.source.byte(self.offset).ok_or(Malformed)?;
        self.offset += 1;
        Ok(byte)
    }

    /// A LEB128 number's bits, and how many there are.
    #[inline(always)]
    fn leb128(&mut self) -> Result<(u64, u32), Malformed> {
        let mut value = u64::from(self.byte()?);
        // Nearly all are one byte, and a throw reads eight of them.
        if value < 0x80 {
            return Ok((value, 7));
        }
        core::hint::cold_path();
        value &= 0x7f;
        for shift in (7..63).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok((value, shift + 7));
            }
        }
        Err(Malformed)
    }

    /// A little-endian number of `N` bytes.
    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<u64, Malformed> {
        (0..N).try_fold(0, |value, i| Ok(value | u64::from(self.byte()?) << (8 * i)))
    }

    #[inline(always)]
    fn unsigned(&mut self) -> Result<usize, Malformed> {
        usize::try_from(self.leb128()?.0).map_err(|_| Malformed)
    }

    #[inline(always)]
    fn signed(&mut self) -> Result<i32, Malformed> {
        let (value, bits) = self.leb128()?;
        let unused = 64 - bits;
        i32::try_from((value << unused).cast_signed() >> unused).map_err(|_| Malformed)
    }

    #[inline(always)]
    fn call_site(&mut self) -> Result<CallSite, Malformed> {
        Ok(CallSite {
            landing_pad: self.unsigned()?,
            first_action: self.unsigned()?.checked_sub(1),
        })
    }

    /// Reads a length, and returns the offset that far past it.
    #[inline(always)]
    fn end_of_span(&mut self) -> Result<usize, Malformed> {
        self.unsigned()?.checked_add(self.offset).ok_or(Malformed)
    }
}

/// A row of the call-site table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// The index that the function's dispatch block switches on.
    pub landing_pad: usize,
    /// The offset of the first action in the action table; `None` for a bare cleanup.
    pub first_action: Option<usize>,
}

/// A record of the action table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// Positive: catch this type id. Negative: this filter. Zero: a cleanup.
    pub selector: i32,
    /// The offset of the next action to try.
    pub next: Option<usize>,
}

/// One function's tables.
#[derive(Clone, Copy, Debug)]
pub struct Lsda<S> {
    source: S,
    type_encoding: u8,
    /// Type entries lie before this offset and filters after it.
    type_base: Option<usize>,
    call_sites: usize,
    actions: usize,
}

impl<S: Source> Lsda<S> {
    /// Reads the header.
    #[inline(always)]
    pub fn parse(source: S) -> Result<Self, Malformed> {
        let mut cursor = Cursor { source, offset: 0 };
        if cursor.byte()? != OMITTED {
            return Err(Malformed);
        }
        let type_encoding = cursor.byte()?;
        let type_base = (type_encoding != OMITTED)
            .then(|| cursor.end_of_span())
            .transpose()?;
        // Compilers disagree on the call sites' encoding byte; the rows are always ULEB128.
        cursor.byte()?;
        let actions = cursor.end_of_span()?;
        Ok(Self {
            source,
            type_encoding,
            type_base,
            call_sites: cursor.offset,
            actions,
        })
    }

    fn at(&self, base: usize, offset: usize) -> Result<Cursor<S>, Malformed> {
        Ok(Cursor {
            source: self.source,
            offset: base.checked_add(offset).ok_or(Malformed)?,
        })
    }

    /// The rows for call sites 1, 2 and so on. It ends after an error.
    pub fn call_sites(&self) -> impl Iterator<Item = Result<CallSite, Malformed>> {
        let end = self.actions;
        let mut cursor = Cursor {
            source: self.source,
            offset: self.call_sites,
        };
        core::iter::from_fn(move || {
            if cursor.offset >= end {
                return None;
            }
            Some(cursor.call_site().inspect_err(|_| cursor.offset = end))
        })
    }

    /// The action at `offset` in the action table. Links only point backwards, so every chain ends.
    #[inline(always)]
    pub fn action(&self, offset: usize) -> Result<Action, Malformed> {
        let mut cursor = self.at(self.actions, offset)?;
        let selector = cursor.signed()?;
        let link = cursor.offset - self.actions;
        let next = match cursor.signed()? {
            0 => None,
            distance => {
                let next = link.checked_add_signed(distance as isize);
                Some(next.filter(|&next| next < offset).ok_or(Malformed)?)
            }
        };
        Ok(Action { selector, next })
    }

    /// The offset in the tables of the entry for a 1-based type id.
    pub fn type_offset(&self, id: usize) -> Result<usize, Malformed> {
        let distance = id
            .checked_mul(self.type_size()?)
            .filter(|&distance| distance > 0);
        self.type_base
            .zip(distance)
            .and_then(|(base, distance)| base.checked_sub(distance))
            .ok_or(Malformed)
    }

    /// The entry for a type id, as stored. Zero catches everything.
    #[inline(always)]
    pub fn type_entry(&self, id: usize) -> Result<u64, Malformed> {
        let mut cursor = self.at(self.type_offset(id)?, 0)?;
        match self.type_size()? {
            4 => cursor.fixed::<4>(),
            _ => cursor.fixed::<8>(),
        }
    }

    fn type_size(&self) -> Result<usize, Malformed> {
        // The low bits of a `DW_EH_PE_*` encoding: `udata4` or `sdata4`; `absptr` or an 8-byte form.
        match self.type_encoding & 0x7 {
            0x3 => Ok(4),
            0x0 | 0x4 => Ok(8),
            _ => Err(Malformed),
        }
    }

    /// The type ids that the filter with this negative selector lets through. It ends after an error.
    pub fn filter(&self, selector: i32) -> impl Iterator<Item = Result<usize, Malformed>> {
        let offset = usize::try_from(!selector).ok();
        let start = self.type_base.zip(offset).ok_or(Malformed);
        let mut state = Some(start.and_then(|(base, offset)| self.at(base, offset)));
        core::iter::from_fn(move || {
            let step = state
                .take()?
                .and_then(|mut cursor| Ok((cursor.unsigned()?, cursor)));
            match step {
                Ok((0, _)) => None,
                Ok((id, cursor)) => {
                    state = Some(Ok(cursor));
                    Some(Ok(id))
                }
                Err(error) => Some(Err(error)),
            }
        })
    }
}
