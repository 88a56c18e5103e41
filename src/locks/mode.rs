//! Lock severities and which of them can be held together.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Access,
    Read,
    Write,
    Exclusive,
}

impl Severity {
    fn allows(self, other: Self) -> bool {
        match self.max(other) {
            Self::Access | Self::Read => true,
            Self::Write => self.min(other) == Self::Access,
            Self::Exclusive => false,
        }
    }
}

/// What one transaction has on one object: a lock on all of it, the intention to lock parts, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    pub whole: Option<Severity>,
    pub intention: Option<Severity>,
}

impl Mode {
    pub fn whole(severity: Severity) -> Self {
        Self { whole: Some(severity), intention: None }
    }

    pub fn intention(severity: Severity) -> Self {
        Self { whole: None, intention: Some(severity) }
    }

    /// Intentions never conflict with each other: the parts' own locks settle that.
    pub fn allows(self, other: Self) -> bool {
        let allows = |a: Option<Severity>, b: Option<Severity>| a.zip(b).is_none_or(|(a, b)| a.allows(b));
        allows(self.whole, other.whole.max(other.intention)) && allows(self.intention, other.whole)
    }

    pub fn covers(self, other: Self) -> bool {
        self.whole >= other.whole && self.whole.max(self.intention) >= other.intention
    }

    pub fn join(self, other: Self) -> Self {
        let whole = self.whole.max(other.whole);
        Self {
            whole,
            intention: self.intention.max(other.intention).filter(|&intention| Some(intention) > whole),
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["ACCESS", "READ", "WRITE", "EXCLUSIVE"][*self as usize])
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.whole.map(|severity| severity.to_string());
        let intention = self.intention.map(|severity| format!("INTENTION {severity}"));
        f.write_str(&whole.into_iter().chain(intention).collect::<Vec<_>>().join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::{Severity::*, *};

    #[test]
    fn the_matrix_is_teradatas() {
        let all = [Access, Read, Write, Exclusive];
        let matrix = |request: fn(Severity) -> Mode, held: fn(Severity) -> Mode| {
            all.map(|a| String::from_iter(all.map(|b| if request(a).allows(held(b)) { '+' } else { '-' })))
        };
        assert_eq!(matrix(Mode::whole, Mode::whole), ["+++-", "++--", "+---", "----"]);
        assert_eq!(matrix(Mode::intention, Mode::whole), matrix(Mode::whole, Mode::whole));
        assert_eq!(matrix(Mode::whole, Mode::intention), matrix(Mode::whole, Mode::whole));
        assert_eq!(matrix(Mode::intention, Mode::intention), ["++++"; 4]);
    }
}
