//! Statements about the session itself.

use ampdb_engine::{interrupt_session, sessions};
use ampdb_rows::{Code, Error, Name, Result};

use super::{Block, Session};
use crate::dictionary::row;
use crate::parser::statement::{Control, Definition, Show};
use crate::{Outcome, Tag};

const MAX_SAVEPOINTS: usize = 10_000;

impl Session {
    pub(super) async fn control(&mut self, control: &Control) -> Result<Outcome> {
        if !matches!(
            control,
            Control::Commit | Control::EndTransaction { .. } | Control::Rollback | Control::RollbackTo(_)
        ) {
            self.check_not_failed()?;
        }
        let teradata = self.settings.teradata;
        Ok(Outcome::done(match (control, self.block) {
            (&Control::Begin { nests, read_only }, block) => {
                match block {
                    Block::Open { depth } if nests || teradata => {
                        self.block = Block::Open { depth: depth.saturating_add(1) }
                    }
                    Block::Open { .. } => {
                        self.notices.push("there is already a transaction in progress".into())
                    }
                    _ => self.block = Block::Open { depth: 1 },
                }
                if let Some(read_only) = read_only {
                    self.set_setting("transaction_read_only", Some(&read_only.to_string()), true)?;
                }
                "BEGIN"
            }
            (&Control::EndTransaction { strict }, Block::None) if strict || teradata => {
                return Err(Error::new(
                    Code::NoTransaction,
                    "too many END TRANSACTION statements: no transaction is open",
                ));
            }
            (Control::EndTransaction { .. }, Block::Open { depth: depth @ 2.. }) => {
                self.block = Block::Open { depth: depth - 1 };
                "COMMIT"
            }
            (Control::Commit | Control::EndTransaction { .. } | Control::Rollback, block) => {
                if block == Block::None {
                    self.notices.push("there is no transaction in progress".into());
                }
                if block == Block::Failed || matches!(control, Control::Rollback) {
                    self.rollback();
                    "ROLLBACK"
                } else {
                    self.commit().await?;
                    "COMMIT"
                }
            }
            (Control::Savepoint(_) | Control::Release(_) | Control::RollbackTo(_), Block::None) => {
                return Err(Error::new(Code::NoTransaction, "savepoints need BEGIN or BT"));
            }
            (Control::Savepoint(name), _) => {
                let open = self.begun();
                if open.savepoints.len() == MAX_SAVEPOINTS {
                    return Err(Error::new(
                        Code::Limit,
                        format!("a transaction has at most {MAX_SAVEPOINTS} savepoints"),
                    ));
                }
                open.savepoints.push((name.clone(), open.txn.savepoint()));
                "SAVEPOINT"
            }
            (Control::Release(name), _) => {
                let position = self.savepoint(name)?;
                let open = self.begun();
                open.txn.release(&open.savepoints[position].1);
                open.savepoints.truncate(position);
                "RELEASE"
            }
            (Control::RollbackTo(name), block) => {
                let position = self.savepoint(name)?;
                let open = self.begun();
                open.savepoints.truncate(position + 1);
                open.txn.rollback_to(&open.savepoints[position].1);
                if block == Block::Failed {
                    self.block = Block::Open { depth: 1 };
                }
                "ROLLBACK"
            }
            (Control::Set { name, value, local }, _) => {
                self.set_setting(name, value.as_deref(), *local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            (Control::ResetAll, _) => {
                self.settings.reset_all();
                "RESET"
            }
            (Control::Unlisten, _) => "UNLISTEN",
            (Control::Close(name), _) => {
                self.cursors.close(name.as_ref())?;
                "CLOSE CURSOR"
            }
            (Control::DiscardAll, _) => {
                self.cursors.close(None)?;
                self.settings.reset_all();
                Box::pin(
                    self.define(
                        &Definition::DropVolatile(self.volatile.database.clone()),
                        &Default::default(),
                    ),
                )
                .await?;
                return Ok(Outcome::Deallocate(None));
            }
            (Control::Deallocate(name), _) => return Ok(Outcome::Deallocate(name.clone())),
            (Control::Dump(options), _) => return self.dump(options).await,
            (&Control::AbortSession(session), _) => {
                if sessions().await.iter().any(|other| other.id == session && other.user != self.user) {
                    self.scope().require_dbc("abort another user's session")?;
                }
                let reason =
                    Error::new(Code::Terminated, format!("the session was aborted by session {}", self.id()));
                if !interrupt_session(session, reason).await {
                    return Err(Error::new(Code::BadParameter, format!("there is no session {session}")));
                }
                "ABORT SESSION"
            }
        }))
    }

    fn set_setting(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let catalog = self.catalog();
        self.settings.set(name, value, local, &catalog)
    }

    fn savepoint(&self, name: &Name) -> Result<usize> {
        let position =
            self.open.as_ref().and_then(|open| open.savepoints.iter().rposition(|(known, _)| known == name));
        position.ok_or_else(|| Error::new(Code::NoSuchSavepoint, format!("savepoint {name} does not exist")))
    }

    pub(super) fn show_settings(&self, show: &Show) -> Result<Outcome> {
        let rows = match show {
            Show::Setting(name) => vec![row![self.settings.get(name)?]],
            _ => self.settings.all().map(|(name, value)| row![name, value]).collect(),
        };
        Ok(Outcome::Rows { rows, tag: Tag { verb: "SHOW", count: None } })
    }
}
