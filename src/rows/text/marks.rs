//! Finds the punctuation of delimited text. Fields are too short for a call to memchr each.

/// The places of the bytes that mean something, found 64 bytes at a time.
pub struct Marks {
    needles: [u8; 5],
    /// The end of the 64 bytes that `bits` stands for.
    end: usize,
    bits: u64,
}

impl Marks {
    pub fn new(needles: [u8; 5]) -> Marks {
        Marks { needles, end: 0, bits: 0 }
    }

    #[inline]
    pub fn is_mark(&self, byte: u8) -> bool {
        self.needles.contains(&byte)
    }

    /// The length of `bytes` once there are no more.
    #[inline]
    pub fn next(&mut self, bytes: &[u8]) -> usize {
        while self.bits == 0 {
            let Some(rest @ [_, ..]) = bytes.get(self.end..) else { return bytes.len() };
            self.bits = match rest.first_chunk() {
                Some(block) => self.find(block),
                None => rest.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(self.is_mark(byte))),
            };
            self.end += 64;
        }
        let at = self.end - 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        at
    }

    /// The comparisons become vector instructions, and each product gathers eight flags in one byte.
    #[inline]
    fn find(&self, block: &[u8; 64]) -> u64 {
        let [a, b, c, d, e] = self.needles;
        let mut flags = [0u8; 64];
        for (flag, &byte) in flags.iter_mut().zip(block) {
            *flag = u8::from((byte == a) | (byte == b) | (byte == c) | (byte == d) | (byte == e));
        }
        let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rfold(0, |bits, flags| bits << 8 | gather(flags))
    }
}
