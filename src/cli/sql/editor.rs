//! The interactive shell: editing, history and completion.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::{env, fs};

use ampdb_client::Connection;
use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::{Shell, split};
use crate::connect::identifier;

const KEYWORDS: &str = "ALTER BEGIN BETWEEN COMMIT COUNT CREATE DATABASE DELETE DISTINCT DROP EXPLAIN FROM GROUP \
    HASHAMP HASHBUCKET HASHROW HAVING HELP INDEX INSERT INTO JOIN LIMIT LOCKING MERGE MULTISET ORDER PARTITION \
    PRIMARY QUALIFY ROLLBACK SAMPLE SELECT SHOW TABLE UNION UNIQUE UPDATE VALUES VIEW WHERE";

pub fn run(shell: &mut Shell) -> Result<()> {
    let config = Config::builder().max_history_size(10_000)?.completion_type(CompletionType::List).build();
    let mut editor = Editor::<Names, FileHistory>::with_config(config)?;
    let history = history_file();
    // There is none the first time.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    println!("ampdb {}. End statements with a semicolon. \\? gives help.", env!("CARGO_PKG_VERSION"));
    let mut names_are_stale = true;
    while !shell.quit {
        // Inside a transaction, a failure of our own query would be the user's failure.
        if names_are_stale && !shell.connection.in_transaction() {
            editor.set_helper(Some(Names::read(shell.connection).unwrap_or_default()));
            names_are_stale = false;
        }
        let input =
            match editor.readline(if shell.connection.in_transaction() { "ampdb*> " } else { "ampdb> " }) {
                Ok(input) => input,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(error.into()),
            };
        let mentions = |word| input.to_uppercase().contains(word);
        if !mentions("PASSWORD") && editor.add_history_entry(input.trim())? {
            // A history that cannot be saved is no reason to stop.
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        names_are_stale |= ["CREATE", "DROP", "ALTER", "RENAME", "REPLACE", "CT "].into_iter().any(mentions);
        let result = split::statements(&input).iter().try_for_each(|statement| shell.execute(statement.text));
        shell.interrupted.store(false, Ordering::Relaxed);
        match result {
            Err(error) if matches!(error.downcast_ref(), Some(ampdb_client::Error::Lost(_))) => {
                return Err(error);
            }
            Err(error) => eprintln!("error: {}", super::print::visible(format!("{error:#}").as_bytes())),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let directory = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("ampdb");
    fs::create_dir_all(&directory).ok()?;
    Some(directory.join("history"))
}

/// The columns of each table, by database.
#[derive(Default)]
struct Names(BTreeMap<(String, String), Vec<String>>);

impl Names {
    fn read(connection: &mut Connection) -> Result<Names> {
        let mut names = Names::default();
        for row in connection.query("SELECT DatabaseName, TableName, ColumnName FROM DBC.ColumnsV")? {
            if let [Some(database), Some(table), Some(column)] = &row[..] {
                names.0.entry((database.clone(), table.clone())).or_default().push(column.clone());
            }
        }
        Ok(names)
    }

    /// `qualifier` is the name before a dot, and `words` are those of the whole statement.
    fn candidates(&self, qualifier: Option<&str>, words: &[&str]) -> Vec<&String> {
        let is_named = |name: &str| words.iter().any(|word| word.eq_ignore_ascii_case(name));
        let is_qualifier = |name: &str| qualifier.is_some_and(|word| word.eq_ignore_ascii_case(name));
        let after_database = self.0.keys().any(|(database, _)| is_qualifier(database));
        let any_named = self.0.keys().any(|(_, table)| is_named(table));
        let mut found = Vec::new();
        for ((database, table), columns) in &self.0 {
            if qualifier.is_none() || is_qualifier(database) {
                found.push(table);
            }
            found.extend(qualifier.is_none().then_some(database));
            if !after_database && (is_named(table) || !any_named) {
                found.extend(columns);
            }
        }
        found
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

impl Completer for Names {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..at].trim_end_matches(is_in_word);
        let typed = &line[before.len()..at];
        let qualifier = before.strip_suffix('.').and_then(|text| text.rsplit(|l| !is_in_word(l)).next());
        let words: Vec<&str> = line.split(|letter| !is_in_word(letter)).collect();
        let fits = |name: &str| name.to_lowercase().starts_with(&typed.to_lowercase());
        let spell =
            |name: &String| if name.chars().all(is_in_word) { name.clone() } else { identifier(name) };
        let mut found: BTreeSet<String> =
            self.candidates(qualifier, &words).into_iter().filter(|name| fits(name)).map(spell).collect();
        let keywords =
            KEYWORDS.split(' ').filter(|word| qualifier.is_none() && !typed.is_empty() && fits(word));
        let is_lower = typed.starts_with(char::is_lowercase);
        found.extend(keywords.map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() }));
        Ok((before.len(), found.into_iter().collect()))
    }
}

impl Validator for Names {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let complete = split::statements(context.input()).last().is_none_or(|last| last.complete);
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {}

impl Helper for Names {}
