//! One connection's SQL state. A session lives on one AMP, and its futures must not be dropped half way.

mod batch;
mod control;
mod copy;
mod cursors;
mod define;
mod dump;
mod execute;
mod explain;
mod prepare;
mod settings;
mod timer;
mod transaction;
mod volatile;

use std::sync::Arc;

use ampdb_engine::{Catalog, Interrupt, catalog};
use ampdb_rows::{Name, Result};

use crate::dictionary::DBC;
use crate::scope::Scope;
pub use copy::CopyIn;
use cursors::Cursors;
use prepare::Templates;
pub use prepare::{Parsed, Prepared};
use settings::Settings;
pub use transaction::Status;
use transaction::{Block, Open};
use volatile::Volatile;

pub struct Session {
    /// Declared before `link`, so that it is rolled back while the session is still registered.
    open: Option<Open>,
    block: Block,
    link: ampdb_engine::Session,
    user: Name,
    settings: Settings,
    volatile: Volatile,
    templates: Templates,
    cursors: Cursors,
    notices: Vec<String>,
    /// The running statement is its transaction's first, so it can let go of its locks and start again.
    first: bool,
    /// A transaction that wrote has committed since the connection last asked.
    committed: bool,
}

impl Session {
    pub fn open(user: &str, database: Option<&str>, client: String) -> Result<Session> {
        let user = Name::new(user);
        // Clients ask for the database of the user's name when they were given none.
        let database = match database {
            Some(database) if !user.matches(database) => database,
            _ if catalog().has_database(&user) => user.as_str(),
            _ => DBC,
        };
        let mut session = Session::on(user.clone(), client);
        session.set("database", database)?;
        volatile::sweep_once();
        Ok(session)
    }

    fn on(user: Name, client: String) -> Session {
        Session {
            open: None,
            block: Block::None,
            link: ampdb_engine::Session::open(user.clone(), client),
            settings: Settings::new(&user),
            user,
            volatile: Volatile::new(),
            templates: Templates::default(),
            cursors: Cursors::default(),
            notices: Vec::new(),
            first: false,
            committed: false,
        }
    }

    pub fn id(&self) -> u32 {
        self.link.id()
    }

    pub fn interrupt(&self) -> &Interrupt {
        self.link.interrupt()
    }

    /// Sets a start-up parameter, which is also what RESET goes back to.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let catalog = self.catalog();
        self.settings.set_initial(name, value, &catalog)
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// The settings that the client has to be told of: all of them the first time, and then those that changed.
    pub fn take_changed_settings(&mut self) -> Vec<(String, String)> {
        self.settings.take_changed()
    }

    /// With the open transaction's own DDL.
    fn catalog(&self) -> Arc<Catalog> {
        self.open.as_ref().map_or_else(catalog, |open| open.txn.catalog())
    }

    fn scope(&self) -> Scope {
        Scope {
            array_params: Default::default(),
            catalog: self.catalog(),
            database: self.settings.database.clone(),
            volatile: self.volatile.database.clone(),
            user: self.user.clone(),
            session: self.id(),
            teradata: self.settings.teradata,
            settings: self.settings.live.clone(),
        }
    }
}
