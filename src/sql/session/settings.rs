//! SET and SHOW: ampdb's own settings, and those of PostgreSQL's that its clients expect.

use std::sync::Arc;
use std::time::Duration;

use ampdb_engine::Catalog;
use ampdb_rows::{Code, Error, Name, Result};
use parking_lot::Mutex;

use crate::dictionary::DBC;
use crate::scope::{LiveSettings, no_such_database};

#[derive(Clone, Copy)]
enum Kind {
    Database,
    /// Its first entry that is a database becomes the default database.
    SearchPath,
    Choice(&'static [&'static str]),
    Boolean,
    Duration,
    /// Kept and shown, with no effect.
    Free,
    /// Has one value. It may be set to anything that starts with one of these.
    Fixed(&'static [&'static str]),
    /// Has one value, whatever is asked for.
    Overruled,
}

struct Setting {
    name: &'static str,
    default: &'static str,
    kind: Kind,
    /// Whether the client is told of it.
    reported: bool,
}

const fn quiet(name: &'static str, default: &'static str, kind: Kind) -> Setting {
    Setting { name, default, kind, reported: false }
}

const fn reported(name: &'static str, default: &'static str, kind: Kind) -> Setting {
    Setting { name, default, kind, reported: true }
}

const DATABASE: usize = 0;
const MODE: usize = 1;
const LOCK_TIMEOUT: usize = 2;
const STATEMENT_TIMEOUT: usize = 3;
const READ_ONLY: usize = 4;
const DEFAULT_READ_ONLY: usize = 5;
const AUTHORIZATION: usize = 6;

const SETTINGS: [Setting; 34] = [
    quiet("database", DBC, Kind::Database),
    quiet("mode", "standard", Kind::Choice(&["standard", "teradata"])),
    quiet("lock_timeout", "0", Kind::Duration),
    quiet("statement_timeout", "0", Kind::Duration),
    quiet("transaction_read_only", "off", Kind::Boolean),
    reported("default_transaction_read_only", "off", Kind::Boolean),
    reported("session_authorization", "", Kind::Fixed(&[])),
    reported("application_name", "", Kind::Free),
    reported("client_encoding", "UTF8", Kind::Fixed(&["utf8", "utf-8", "'utf-8'", "unicode", "sql_ascii"])),
    reported("DateStyle", "ISO, MDY", Kind::Fixed(&["iso"])),
    reported("in_hot_standby", "off", Kind::Fixed(&[])),
    reported("integer_datetimes", "on", Kind::Fixed(&[])),
    reported("IntervalStyle", "postgres", Kind::Overruled),
    reported("server_encoding", "UTF8", Kind::Fixed(&[])),
    reported("server_version", "16.0", Kind::Fixed(&[])),
    reported("standard_conforming_strings", "on", Kind::Fixed(&["on", "true"])),
    reported(
        "TimeZone",
        "UTC",
        Kind::Fixed(&["utc", "etc/utc", "gmt", "etc/gmt", "z", "0", "+00", "+00:00"]),
    ),
    quiet("bytea_output", "hex", Kind::Fixed(&["hex"])),
    quiet("check_function_bodies", "on", Kind::Free),
    quiet("client_min_messages", "notice", Kind::Free),
    quiet("dateform", "ansidate", Kind::Overruled),
    quiet("default_table_access_method", "heap", Kind::Overruled),
    quiet("default_transaction_isolation", "serializable", Kind::Overruled),
    quiet("extra_float_digits", "1", Kind::Free),
    quiet("idle_in_transaction_session_timeout", "0", Kind::Fixed(&["0"])),
    quiet("jit", "off", Kind::Overruled),
    quiet("max_identifier_length", "128", Kind::Fixed(&[])),
    quiet("max_index_keys", "64", Kind::Fixed(&[])),
    quiet("query_band", "", Kind::Free),
    quiet("row_security", "off", Kind::Overruled),
    quiet("search_path", "public", Kind::SearchPath),
    quiet("server_version_num", "160000", Kind::Fixed(&[])),
    quiet("synchronous_commit", "on", Kind::Overruled),
    quiet("transaction_isolation", "serializable", Kind::Overruled),
];

pub(super) struct Settings {
    values: Vec<String>,
    initial: Vec<String>,
    /// Values to bring back when the transaction ends, after SET LOCAL.
    suspended: Vec<(usize, String)>,
    /// The values, as the transaction found them, of the settings that it has changed.
    undo: Vec<(usize, String)>,
    unreported: Vec<usize>,
    pub live: LiveSettings,
    pub database: Name,
    pub teradata: bool,
    pub lock_timeout: Option<Duration>,
    pub statement_timeout: Option<Duration>,
    pub read_only: bool,
}

fn find(name: &str) -> Result<usize> {
    let found = SETTINGS.iter().position(|setting| setting.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Error::new(Code::NoSuchSetting, format!("there is no setting named {name}")))
}

/// A number of milliseconds, or a number and its unit.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let units =
        [("", 1e-3), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let seconds = number.trim().parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| duration.as_millis() <= i32::MAX as u128)
}

impl Settings {
    pub fn new(user: &Name) -> Settings {
        let mut values: Vec<String> = SETTINGS.iter().map(|setting| setting.default.into()).collect();
        values[AUTHORIZATION] = user.to_string();
        let named = SETTINGS.iter().map(|setting| setting.name).zip(values.clone());
        Settings {
            live: Arc::new(Mutex::new(named.collect())),
            initial: values.clone(),
            values,
            suspended: Vec::new(),
            undo: Vec::new(),
            unreported: (0..SETTINGS.len()).filter(|&at| SETTINGS[at].reported).collect(),
            database: Name::new(DBC),
            teradata: false,
            lock_timeout: None,
            statement_timeout: None,
            read_only: false,
        }
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        Ok(match find(name)? {
            READ_ONLY if self.read_only => "on",
            at => &self.values[at],
        })
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        SETTINGS.iter().filter_map(|setting| Some((setting.name, self.get(setting.name).ok()?)))
    }

    pub fn set_initial(&mut self, name: &str, value: &str, catalog: &Catalog) -> Result<()> {
        // Drivers send their machine's zone unasked, and are told in return that it is UTC.
        if !name.eq_ignore_ascii_case("timezone") {
            self.set(name, Some(value), false, catalog)?;
            self.end_transaction(true);
            self.initial.clone_from(&self.values);
        }
        Ok(())
    }

    /// With no value, goes back to the one that the session began with.
    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool, catalog: &Catalog) -> Result<()> {
        let at = find(name)?;
        let Some(given) = value else {
            self.store(at, self.initial[at].clone(), local);
            return Ok(());
        };
        let (setting, lower) = (&SETTINGS[at], given.trim().to_lowercase());
        let invalid = |wanted: &str| {
            Error::new(
                Code::BadParameter,
                format!("{} cannot be '{given}': it must be {wanted}", setting.name),
            )
        };
        let value = match setting.kind {
            Kind::Database if catalog.has_database(&Name::new(given)) => given.into(),
            Kind::Database => return Err(no_such_database(&Name::new(given))),
            Kind::SearchPath => {
                let mut entries = given.split(',').map(|entry| Name::new(entry.trim().trim_matches('"')));
                if let Some(database) = entries.find(|entry| catalog.has_database(entry)) {
                    self.store(DATABASE, database.into(), local);
                }
                given.into()
            }
            Kind::Choice(choices) if choices.contains(&&lower[..]) => lower,
            Kind::Choice(choices) => return Err(invalid(&choices.join(" or "))),
            Kind::Boolean => match &lower[..] {
                "on" | "true" | "yes" | "1" => "on".into(),
                "off" | "false" | "no" | "0" => "off".into(),
                _ => return Err(invalid("on or off")),
            },
            Kind::Duration => {
                match duration(&lower).ok_or_else(|| invalid("a time such as 500ms or 2s, or 0"))? {
                    Duration::ZERO => "0".into(),
                    _ if lower.ends_with(|last: char| last.is_ascii_digit()) => format!("{lower}ms"),
                    _ => lower,
                }
            }
            Kind::Free => given.into(),
            Kind::Fixed(spellings) if !spellings.contains(&lower.split(',').next().unwrap_or_default()) => {
                return Err(invalid(&self.values[at]));
            }
            Kind::Fixed(_) | Kind::Overruled => return Ok(()),
        };
        self.store(at, value, local || at == READ_ONLY);
        Ok(())
    }

    fn store(&mut self, at: usize, value: String, local: bool) {
        let before = std::mem::replace(&mut self.values[at], value);
        if SETTINGS[at].reported && before != self.values[at] && !self.unreported.contains(&at) {
            self.unreported.push(at);
        }
        if !self.undo.iter().any(|(changed, _)| *changed == at) {
            self.undo.push((at, before.clone()));
        }
        if !local {
            self.suspended.retain(|(suspended, _)| *suspended != at);
        } else if !self.suspended.iter().any(|(suspended, _)| *suspended == at) {
            self.suspended.push((at, before));
        }
        let limit = |at: usize| duration(&self.values[at]).filter(|limit| !limit.is_zero());
        (self.lock_timeout, self.statement_timeout) = (limit(LOCK_TIMEOUT), limit(STATEMENT_TIMEOUT));
        self.teradata = self.values[MODE] == "teradata";
        let chosen = self.suspended.iter().any(|(suspended, _)| *suspended == READ_ONLY);
        self.read_only = self.values[if chosen { READ_ONLY } else { DEFAULT_READ_ONLY }] == "on";
        let mut live = self.live.lock();
        live[at].1.clone_from(&self.values[at]);
        live[READ_ONLY].1 = if self.read_only { "on" } else { "off" }.into();
        if at == DATABASE {
            self.database = Name::new(&self.values[DATABASE]);
        }
    }

    pub fn reset_all(&mut self) {
        (0..SETTINGS.len()).for_each(|at| self.store(at, self.initial[at].clone(), false));
    }

    pub fn end_transaction(&mut self, committed: bool) {
        if !self.undo.is_empty() {
            for (at, value) in std::mem::take(if committed { &mut self.suspended } else { &mut self.undo }) {
                self.store(at, value, false);
            }
            self.undo.clear();
        }
    }

    pub fn take_changed(&mut self) -> Vec<(String, String)> {
        self.unreported.drain(..).map(|at| (SETTINGS[at].name.into(), self.values[at].clone())).collect()
    }
}
