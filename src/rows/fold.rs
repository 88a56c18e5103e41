//! Letter case, as NOT CASESPECIFIC text and the row hash ignore it.
//!
//! The row hash is part of the file format, so these rules are frozen here and do not follow the
//! compiler's Unicode tables. They cover Latin, Greek, Cyrillic and Armenian.

/// The form in which NOT CASESPECIFIC text is compared: capitals, without trailing blanks.
pub fn fold(text: &str) -> String {
    text.trim_end_matches(' ').chars().map(capital).collect()
}

/// Text without its trailing blanks.
#[inline]
pub fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

fn capital(letter: char) -> char {
    let code = u32::from(letter);
    let capital = match code {
        0x61..=0x7A | 0xE0..=0xF6 | 0xF8..=0xFE | 0x3B1..=0x3C1 | 0x3C3..=0x3CB | 0x430..=0x44F => {
            code - 0x20
        }
        0xFF => 0x178,
        0x3AC => 0x386,
        0x3AD..=0x3AF => code - 0x25,
        0x3C2 => 0x3A3,
        0x3CC => 0x38C,
        0x3CD..=0x3CE => code - 0x3F,
        0x450..=0x45F => code - 0x50,
        0x561..=0x586 => code - 0x30,
        // Blocks of pairs whose capital is the even one.
        0x100..=0x12F | 0x132..=0x137 | 0x14A..=0x177 | 0x1A0..=0x1A5 | 0x1DE..=0x1EF | 0x1F8..=0x21F => {
            code & !1
        }
        0x460..=0x481 | 0x48A..=0x4BF | 0x4D0..=0x52F | 0x1E00..=0x1E95 | 0x1EA0..=0x1EFF => code & !1,
        // And the odd one.
        0x139..=0x148 | 0x179..=0x17E | 0x1AF..=0x1B0 | 0x1CD..=0x1DC | 0x4C1..=0x4CE => (code - 1) | 1,
        _ => code,
    };
    char::from_u32(capital).unwrap_or(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_changed_letter_becomes_its_capital() {
        for letter in ('\0'..='\u{2000}').filter(|&letter| capital(letter) != letter) {
            assert_eq!(letter.to_uppercase().to_string(), capital(letter).to_string());
        }
        assert_eq!(fold("Łódź ёж οδός  "), "ŁÓDŹ ЁЖ ΟΔΌΣ");
    }
}
