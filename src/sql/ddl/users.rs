//! CREATE, ALTER and DROP USER, GRANT and REVOKE.

use ampdb_locks::{Lock, Severity, Target};
use ampdb_rows::{Code, Error, Name, Result, TableName};

use super::{Planner, Step, check_name, invalid};
use crate::dictionary::{self, DBC};
use crate::parser;
use crate::parser::statement::{Granted, Rights};
use crate::schema;
use crate::scope::no_such_database;
use crate::users::{self, Grant, PUBLIC, Right, USER};

/// A user is locked as a table of this hidden database.
const USERS: &str = "#users";

fn no_such_user(name: &Name) -> Error {
    Error::new(Code::NoSuchUser, format!("user {name} does not exist"))
}

impl Planner<'_> {
    /// Locks the user's entry and its rights, and tells whether it exists.
    fn claim_user(&mut self, name: &Name) -> bool {
        self.exclude(Target::Table(TableName::new(USERS, name.clone())));
        users::all(&self.scope.catalog).any(|user| user == *name)
    }

    pub(super) fn put_user(&mut self, name: &Name, verifier: &str, new: bool) -> Result<()> {
        if new || *name != self.scope.user {
            self.scope.require_dbc("create or alter another user")?;
        }
        check_name(name)?;
        match (self.claim_user(name), new) {
            _ if name.matches(PUBLIC) => return Err(invalid(format!("the name {name} is reserved"))),
            (true, true) => return Err(Error::new(Code::UserExists, format!("user {name} already exists"))),
            (false, false) => return Err(no_such_user(name)),
            _ => self.put(USER, name.key(), verifier),
        }
        Ok(())
    }

    pub(super) fn drop_user(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        self.scope.require_dbc("drop a user")?;
        if name.matches(DBC) {
            return Err(Error::new(Code::NoPrivilege, format!("user {DBC} cannot be dropped")));
        }
        if !self.claim_user(name) {
            return self.excuse(if_exists, no_such_user(name));
        }
        self.remove(USER, name.key());
        self.steps.push(Step::EndSessions(name.clone()));
        self.withdraw(|grant| grant.user == *name).map(drop)
    }

    /// Removes some grants, and gives them.
    pub(super) fn withdraw(&mut self, chosen: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        let mut grants = Grant::all(&self.scope.catalog)?;
        grants.retain(chosen);
        grants.iter().for_each(|grant| self.remove(Grant::KIND, grant.key()));
        Ok(grants)
    }

    /// Rights on a table or view follow it to a new name, and end with it.
    pub(super) fn move_rights(&mut self, from: &TableName, to: Option<&TableName>) -> Result<()> {
        let grants = self
            .withdraw(|grant| grant.database == from.database && grant.table.as_ref() == Some(&from.table))?;
        for (grant, to) in grants.into_iter().zip(to.into_iter().cycle()) {
            self.claim_user(&grant.user);
            self.put_grant(Grant { database: to.database.clone(), table: Some(to.table.clone()), ..grant });
        }
        Ok(())
    }

    fn put_grant(&mut self, grant: Grant) {
        self.put(Grant::KIND, grant.key(), schema::encode(&grant));
    }

    pub(super) fn rights(&mut self, rights: &Rights) -> Result<()> {
        self.scope.require_dbc("grant or revoke rights")?;
        for object in &rights.objects {
            let (database, table) = self.granted(object)?;
            for user in &rights.users {
                if !self.claim_user(user) && !user.matches(PUBLIC) {
                    return Err(no_such_user(user));
                }
                let grant = Grant {
                    user: user.clone(),
                    database: database.clone(),
                    table: table.clone(),
                    right: rights.right,
                };
                let held = Grant::find(&self.scope.catalog, user, &database, table.as_ref());
                if !rights.grant {
                    self.revoke(grant, held);
                } else if held < Some(grant.right) {
                    self.put_grant(grant);
                }
            }
        }
        Ok(())
    }

    /// WRITE includes READ, so taking READ away leaves nothing.
    fn revoke(&mut self, revoked: Grant, held: Option<Right>) {
        let Grant { user, database, table, right } = &revoked;
        let (public, catalog) = (Name::new(PUBLIC), &self.scope.catalog);
        let others = [(user, None), (&public, None), (&public, table.as_ref())];
        let others = others.into_iter().filter(|&other| other != (user, table.as_ref()));
        let kept = others.filter_map(|(user, table)| Grant::find(catalog, user, database, table)).max();
        if let Some(kept) = kept.filter(|&kept| kept >= *right || *right == Right::All) {
            self.notices
                .push(format!("{user} keeps {} by a grant on the database or to PUBLIC", kept.word()));
        }
        match (held, right) {
            (None, _) => {}
            (Some(_), Right::Write) => self.put_grant(Grant { right: Right::Read, ..revoked }),
            (Some(_), _) => self.remove(Grant::KIND, revoked.key()),
        }
    }

    /// Finds the database or table, and keeps it from being dropped or renamed meanwhile.
    fn granted(&mut self, object: &Granted) -> Result<(Name, Option<Name>)> {
        let scope = self.scope;
        let (target, found) = match object {
            Granted::Either(object) => {
                let database = object.0[0].as_ident().map(parser::name).filter(|_| object.0.len() == 1);
                return match database.filter(|database| scope.catalog.has_database(database)) {
                    Some(name) if scope.exists(&scope.name(object)?) => {
                        Err(invalid(format!("{name} is both a database and a table"))
                            .with_hint("Write ON DATABASE or ON TABLE."))
                    }
                    Some(name) => self.granted(&Granted::Database(name)),
                    None => self.granted(&Granted::Table(object.clone())),
                };
            }
            Granted::Database(name) => {
                let name = scope.schema(name, &scope.database);
                if !scope.catalog.has_database(name) {
                    return Err(no_such_database(name));
                }
                (Target::Database(name.clone()), (name.clone(), None))
            }
            Granted::Table(object) => match scope.name(object)? {
                name if !scope.exists(&name) => return Err(scope.missing(&name)),
                name if schema::is_hidden(&name.database) || dictionary::owns(&name) => {
                    return Err(invalid("there are no rights on volatile tables or on the dictionary"));
                }
                name => (Target::Table(name.clone()), (name.database, Some(name.table))),
            },
        };
        self.locks.add(Lock { target, severity: Severity::Access });
        Ok(found)
    }
}
