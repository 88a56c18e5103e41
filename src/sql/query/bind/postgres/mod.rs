//! The parts of PostgreSQL's SQL that its clients read the catalog with: names, object references, arrays
//! and JSON. No column can hold these, and arrays and JSON are text until they reach the client.

mod array_form;
mod arrays;
mod functions;
mod lowering;

use ampdb_rows::{Code, DataType};
use datafusion::{logical_expr::Operator, sql::sqlparser::ast};

pub use self::{
    array_form::{array_elements, array_text},
    functions::CatalogFunction,
};
pub(super) use self::{arrays::array_key, lowering::lowered};
use super::{Binder, Type, Typed, types::data_type};
use crate::query::error::{Result, fail, unsupported};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PgType {
    /// Text that ignores case, whatever it is compared with.
    Name,
    /// An object's number, which is shown as its name. It carries `regclass`, `regtype` or `regnamespace`.
    Reference(&'static str),
    /// Of one dimension, as in `{1,2}`.
    Array(DataType),
    /// Small integers that count from 0, as in `1 2`.
    Vector,
    Json,
}

impl PgType {
    pub fn held_as(self) -> DataType {
        if let PgType::Reference(_) = self { DataType::Integer } else { DataType::Text }
    }

    pub(super) fn name(self) -> String {
        match self {
            PgType::Name => "NAME".into(),
            PgType::Reference(kind) => kind.to_uppercase(),
            PgType::Array(element) => format!("{element}[]"),
            PgType::Vector => "INT2VECTOR".into(),
            PgType::Json => "JSON".into(),
        }
    }
}

fn typed(value: Typed, kind: PgType) -> Typed {
    Typed { kind: Type::Postgres(kind), case_specific: kind != PgType::Name, ..value }
}

/// Makes names into text and references into numbers. Beside a name, all text ignores case.
pub(super) fn make_plain(values: &mut [Typed]) {
    let has_name = values.iter().any(|value| value.kind == Type::Postgres(PgType::Name));
    for value in values {
        value.case_specific &= !has_name;
        if let Type::Postgres(kind @ (PgType::Name | PgType::Reference(_))) = value.kind {
            value.kind = Type::Sql(kind.held_as());
        }
    }
}

/// `None` for a type that is not PostgreSQL's alone.
fn named_type(written: &ast::DataType) -> Result<Option<Type>> {
    use ast::ArrayElemTypeDef::SquareBracket;
    let name = match written {
        ast::DataType::Array(SquareBracket(element, _)) => {
            let element = match named_type(element)? {
                Some(Type::Postgres(PgType::Array(_))) => return unsupported("arrays of arrays"),
                Some(kind) => kind.settled(),
                None => data_type(element)?,
            };
            return Ok(Some(Type::Postgres(PgType::Array(element))));
        }
        ast::DataType::Regclass | ast::DataType::Custom(..) => written.to_string().to_lowercase(),
        _ => return Ok(None),
    };
    Ok(Some(match name.trim_start_matches("pg_catalog.") {
        "regclass" => Type::Postgres(PgType::Reference("regclass")),
        "regtype" => Type::Postgres(PgType::Reference("regtype")),
        "regnamespace" => Type::Postgres(PgType::Reference("regnamespace")),
        "name" => Type::Postgres(PgType::Name),
        "int2vector" | "oidvector" => Type::Postgres(PgType::Vector),
        "oid" | "int4" => Type::Sql(DataType::Integer),
        "int2" => Type::Sql(DataType::SmallInt),
        "int8" => Type::Sql(DataType::BigInt),
        "bool" => Type::Sql(DataType::Boolean),
        "regproc" | "\"char\"" | "varchar" => Type::Sql(DataType::Text),
        _ => return Ok(None),
    }))
}

impl Binder<'_> {
    /// `None` for an expression that is not PostgreSQL's alone.
    pub(super) fn postgres_expr(&mut self, written: &ast::Expr) -> Result<Option<Typed>> {
        use ast::{BinaryOperator as Op, Expr as A};
        Ok(Some(match written {
            A::Cast { expr, data_type, .. } if let Some(to) = named_type(data_type)? => {
                let value = self.expr(expr)?;
                // An OID is an INTEGER here, but drivers know only `oid[]` before they have read the catalog.
                if data_type.to_string().eq_ignore_ascii_case("oid[]") {
                    self.describe_parameter(&value.expr, Some(ampdb_rows::postgres::OID.array_oid));
                }
                self.convert(value, to)?
            }
            A::Collate { expr, collation } if collation.to_string().replace('"', "").ends_with("default") => {
                self.expr(expr)?
            }
            A::BinaryOp { left, op: Op::PGCustomBinaryOperator(parts), right } => {
                let known = [Op::Eq, Op::NotEq, Op::PGRegexMatch, Op::PGRegexIMatch, Op::PGRegexNotMatch];
                match known.iter().find(|known| parts.last() == Some(&known.to_string())) {
                    Some(operator) => self.binary(left, operator, right)?,
                    None => return Ok(None),
                }
            }
            A::Array(array) => {
                let elements = self.exprs(&array.elem)?;
                self.array(elements)?
            }
            A::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            A::Function(call) => return self.postgres_function(call),
            _ => return Ok(None),
        }))
    }

    /// `None` for an operator whose operands are ordinary.
    pub(super) fn postgres_operator(
        &mut self,
        left: &Typed,
        operator: &ast::BinaryOperator,
        right: &Typed,
    ) -> Result<Option<Typed>> {
        use ast::BinaryOperator as Op;
        let operator = match (left.kind, operator, right.kind) {
            (Type::Postgres(PgType::Array(_)), Op::StringConcat, _)
            | (_, Op::StringConcat, Type::Postgres(PgType::Array(_))) => {
                return self.concatenate(left.clone(), right.clone()).map(Some);
            }
            (Type::Postgres(PgType::Name), Op::PGRegexMatch, _) => Operator::RegexIMatch,
            (Type::Postgres(PgType::Name), Op::PGRegexNotMatch, _) => Operator::RegexNotIMatch,
            _ => return Ok(None),
        };
        self.of_text(left.clone(), operator, right.clone(), DataType::Boolean).map(Some)
    }

    /// A cast to any type, PostgreSQL's included.
    pub(super) fn convert(&mut self, value: Typed, to: Type) -> Result<Typed> {
        let Type::Postgres(kind) = to else { return self.cast_to(value, to) };
        let textual = value.kind == Type::Unknown || value.kind.is(DataType::is_text);
        let value = match (value.kind, kind) {
            _ if value.kind == to => value,
            (_, PgType::Reference(kind)) if textual => {
                self.catalog_call(&format!("{kind}in"), vec![value])?
            }
            (_, PgType::Reference(_) | PgType::Name) => self.cast(value, kind.held_as())?,
            (Type::Postgres(PgType::Vector), PgType::Array(_)) => {
                return unsupported("converting a vector, whose first subscript is 0, to an array");
            }
            (_, PgType::Array(element)) if textual || is_array(&value) => self.read_array(value, element)?,
            (Type::Unknown, PgType::Json) => self.cast(value, DataType::Text)?,
            (_, PgType::Vector) if textual => self.cast(value, DataType::Text)?,
            (from, _) => return fail(Code::TypeMismatch, format!("cannot convert {from} to {to}")),
        };
        Ok(typed(value, kind))
    }

    /// A cast from one of PostgreSQL's types to one that a column can have.
    pub(super) fn cast_from(&mut self, value: Typed, from: PgType, to: DataType) -> Result<Typed> {
        let value = Typed { kind: Type::Sql(from.held_as()), ..value };
        let value = match from {
            PgType::Reference(kind) if to.is_text() => {
                self.catalog_call(&format!("{kind}out"), vec![value])?
            }
            _ => value,
        };
        self.cast(value, to)
    }
}

fn is_array(value: &Typed) -> bool {
    matches!(value.kind, Type::Postgres(PgType::Array(_) | PgType::Vector))
}
