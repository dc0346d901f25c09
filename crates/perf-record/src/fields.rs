//! Little-endian numbers and strings, one after another.

/// Takes fields from the front of some bytes.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// All that is left, in 64-bit words.
    pub fn words(self) -> impl DoubleEndedIterator<Item = u64> + 'a {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    /// Up to the first zero.
    pub fn c_string(self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.c_string()).into_owned()
    }
}
