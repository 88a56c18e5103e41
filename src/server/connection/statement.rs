//! A prepared statement, and the values bound to its parameters.

use std::cell::RefCell;
use std::rc::Rc;

use ampdb_rows::postgres::Type;
use ampdb_rows::{Code, DataType, Error, MAX_DECIMAL_DIGITS, Result, Rounding, Row, Value, text};
use ampdb_sql::{Prepared, Session};

use crate::protocol::frontend::{Bind, Parse, violation};
use crate::protocol::{arrays, binary};

/// The OIDs with which a client leaves a parameter's type to the server.
const UNSPECIFIED: [u32; 2] = [0, 705];

pub struct Statement {
    sql: Box<str>,
    /// The types that the client gave.
    oids: Vec<u32>,
    /// `None` for an empty statement.
    prepared: RefCell<Option<Rc<Prepared>>>,
}

async fn prepare(
    session: &mut Session,
    sql: &str,
    types: &[Option<DataType>],
) -> Result<Option<Rc<Prepared>>> {
    let mut statements = session.parse(sql)?;
    if statements.len() > 1 {
        return Err(Error::new(Code::Syntax, "a prepared statement cannot hold several statements"));
    }
    let Some(parsed) = statements.pop() else { return Ok(None) };
    session.prepare(parsed, types).await.map(Some)
}

impl Statement {
    pub async fn new(session: &mut Session, parse: Parse<'_>) -> Result<Statement> {
        let data_type = |oid: &u32| match Type::with_oid(*oid) {
            Some(pg_type) => Ok(Some(pg_type.data_type)),
            None if UNSPECIFIED.contains(oid) => Ok(None),
            None if Type::is_array(*oid) => Ok(Some(DataType::Text)),
            None => {
                Err(Error::new(Code::Unsupported, format!("parameters of type OID {oid} are not supported"))
                    .with_hint("Send it as text."))
            }
        };
        let types = parse.oids.iter().map(data_type).collect::<Result<Vec<_>>>()?;
        let prepared = prepare(session, parse.sql, &types).await?.into();
        Ok(Statement { sql: parse.sql.into(), oids: parse.oids, prepared })
    }

    pub fn prepared(&self) -> Option<Rc<Prepared>> {
        self.prepared.borrow().clone()
    }

    pub fn parameter_oids(&self) -> Vec<u32> {
        let count = self.prepared().map_or(0, |prepared| prepared.params().len());
        (0..count).map(|index| self.parameter_oid(index)).collect()
    }

    fn parameter_oid(&self, index: usize) -> u32 {
        let prepared = self.prepared().expect("it has parameters");
        let given = self.oids.get(index).copied().filter(|oid| !UNSPECIFIED.contains(oid));
        given.or(prepared.array_oid(index)).unwrap_or_else(|| Type::of(prepared.params()[index]).oid)
    }

    /// Reads the values, each exactly. An OID says nothing of scale or length, so if one does not fit
    /// its parameter the statement is prepared again for a wider type. Rounding it instead would
    /// make `price = $1` true for 1.01 when 1.005 was asked for.
    pub async fn bind(&self, session: &mut Session, bind: &Bind<'_>, scratch: &mut Vec<u8>) -> Result<Row> {
        let prepared = self.prepared();
        let types = prepared.as_ref().map_or(&[][..], |prepared| prepared.params());
        if bind.value_count != types.len() {
            let (given, taken) = (bind.value_count, types.len());
            return Err(violation(format!("Bind gives {given} parameters, and the statement takes {taken}")));
        }
        let (mut row, mut values, mut widened) = (Row::new(), bind.values.clone(), Vec::new());
        for (index, &data_type) in types.iter().enumerate() {
            let Some(bytes) = values.value()? else {
                row.push(Value::Null);
                continue;
            };
            let in_binary = bind.value_formats.is_binary(index);
            let in_context = |error: Error| error.with_context(format_args!("parameter ${}", index + 1));
            if in_binary && data_type == DataType::Text && Type::is_array(self.parameter_oid(index)) {
                row.push(Value::Bytes(arrays::read(bytes).map_err(in_context)?.as_bytes()));
                continue;
            }
            let mut read_as =
                |data_type| read(bytes, in_binary, data_type, scratch).map(|value| row.push(value));
            if let Err(error) = read_as(data_type) {
                let wide = wider(data_type).find(|&wide| read_as(wide).is_ok());
                let wide = wide.ok_or_else(|| in_context(error))?;
                if widened.is_empty() {
                    widened.extend(types.iter().copied().map(Some));
                }
                widened[index] = Some(wide);
            }
        }
        if !widened.is_empty() {
            let again = Box::pin(prepare(session, &self.sql, &widened)).await?;
            if !result_oids(&again).eq(result_oids(&prepared)) {
                return Err(Error::new(Code::Unsupported, "cached plan must not change result type"));
            }
            self.prepared.replace(again);
        }
        Ok(row)
    }
}

fn result_oids(prepared: &Option<Rc<Prepared>>) -> impl Iterator<Item = u32> {
    let columns = prepared.iter().flat_map(|prepared| prepared.columns()).flatten();
    columns.map(|column| Type::of(column.data_type).oid)
}

#[inline]
fn read<'a>(bytes: &'a [u8], in_binary: bool, to: DataType, scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
    use DataType as T;
    // No type is wider than these. Drivers add their zone to them, which SQL ignores.
    let rounding = match to {
        T::Date | T::Time(6) | T::Timestamp(6) | T::TimestampTz(6) | T::Real | T::Float => Rounding::Nearest,
        _ => Rounding::Refuse,
    };
    if in_binary {
        binary::read(bytes, to, rounding, scratch)
    } else {
        text::parse(bytes, to, rounding, scratch)
    }
}

/// The types that have the same OID and hold other values.
fn wider(data_type: DataType) -> impl Iterator<Item = DataType> {
    let widest = Type::of(data_type).data_type;
    let scales = if let DataType::Decimal { .. } = widest { MAX_DECIMAL_DIGITS } else { 0 };
    [widest]
        .into_iter()
        .chain((1..=scales).map(|scale| DataType::Decimal { precision: MAX_DECIMAL_DIGITS, scale }))
}
