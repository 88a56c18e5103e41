//! Calls of PostgreSQL's own functions. Those that read the catalog come from the dictionary.

use std::sync::Arc;

use ampdb_rows::{Code, ColumnBuilder, DataType, Row, Value, text};
use datafusion::{logical_expr::lit, sql::sqlparser::ast};

use super::{PgType, lowering, make_plain, typed};
use crate::query::{
    bind::{Binder, Type, Typed, calls::misuse, scope::name_of},
    error::{Result, fail},
    functions::Native,
};

type Body = dyn Fn(&[Value]) -> ampdb_rows::Result<Row> + Send + Sync;

/// A function whose result depends only on its arguments and on the catalog that the query is planned under.
pub struct CatalogFunction {
    pub name: &'static str,
    pub params: &'static [Type],
    pub result: Type,
    /// Gives one value, and is also called with NULLs.
    pub body: Arc<Body>,
}

pub(super) fn null() -> Row {
    Row::from_iter([Value::Null])
}

pub(super) fn string(value: Value<'_>) -> &str {
    if let Value::Bytes(bytes) = value { std::str::from_utf8(bytes).unwrap_or_default() } else { "" }
}

pub(super) fn rowwise(
    name: &'static str,
    result: DataType,
    body: impl Fn(&[Value]) -> ampdb_rows::Result<Row> + Send + Sync + 'static,
) -> Native {
    let kernel = move |arrays: &[arrow::array::ArrayRef], rows| {
        let mut column = ColumnBuilder::new(result, rows);
        for row in 0..rows {
            column.push(body(&arrays.iter().map(|array| Value::at(array, row)).collect::<Vec<_>>())?.get(0));
        }
        Ok(column.finish())
    };
    Native::new(name, result.arrow(), kernel).taking_nulls()
}

/// `None` unless all are plain expressions.
pub(super) fn plain_arguments(arguments: &[ast::FunctionArg]) -> Option<Vec<&ast::Expr>> {
    let plain = arguments.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

impl Binder<'_> {
    pub(super) fn postgres_function(&mut self, call: &ast::Function) -> Result<Option<Typed>> {
        let name = name_of(&call.name);
        let written = match &call.args {
            ast::FunctionArguments::Subquery(query) if name == "array" => {
                return self.expr(&lowering::array_of_query(query)?).map(Some);
            }
            ast::FunctionArguments::List(list) if let Some(written) = plain_arguments(&list.args) => written,
            _ => return Ok(None),
        };
        if let Some(query) = lowering::as_subquery(&name, &written)? {
            return self.expr(&query).map(Some);
        }
        Ok(Some(match (name.as_str(), &written[..]) {
            ("array_agg", [value]) => {
                let value = self.expr(value)?;
                self.array_aggregate(value, |binder, arguments| {
                    binder.aggregate_call("string_agg", call, arguments)
                })?
            }
            ("cardinality", [_]) | ("array_length" | "array_lower" | "array_upper", [_, _]) => {
                let mut arguments = self.exprs(written)?;
                self.measure(&name, arguments.remove(0), arguments.pop())?
            }
            ("array_to_string", [array, separator]) => {
                let (array, separator) = (self.expr(array)?, self.expr(separator)?);
                self.join_elements(array, separator)?
            }
            ("json_build_object", pairs @ [_, ..]) if pairs.len() % 2 == 0 => {
                let arguments = self.exprs(written)?;
                self.json_object(arguments)?
            }
            (lowering::BOUNDED, [count]) => {
                let count = self.expr(count)?;
                Typed::new(bounded().call(vec![self.cast(count, DataType::BigInt)?.expr]), DataType::BigInt)
            }
            _ if (self.context.function)(&name, written.len()).is_some() => {
                let arguments = self.exprs(written)?;
                self.catalog_call(&name, arguments)?
            }
            _ => return Ok(None),
        }))
    }

    pub(in crate::query::bind) fn catalog_call(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
    ) -> Result<Typed> {
        let Some(CatalogFunction { name, params, result, body }) =
            (self.context.function)(name, arguments.len())
        else {
            return misuse(name, &arguments);
        };
        let convert = |(argument, &param)| Ok(self.convert(argument, param)?.expr);
        let mut exprs = arguments.into_iter().zip(params).map(convert).collect::<Result<Vec<_>>>()?;
        if exprs.is_empty() {
            // A function takes the number of rows from its first argument.
            exprs.push(lit(0));
        }
        let call = rowwise(name, result.held_as(), move |values| body(values)).call(exprs);
        let value = self.loose(call, result);
        Ok(if let Type::Postgres(kind) = result { typed(value, kind) } else { value })
    }

    fn json_object(&mut self, mut arguments: Vec<Typed>) -> Result<Typed> {
        make_plain(&mut arguments);
        let arguments =
            arguments.into_iter().map(|argument| self.settle(argument)).collect::<Result<Vec<_>>>()?;
        let kinds: Vec<_> = arguments.iter().map(|argument| argument.kind).collect();
        if let Some(kind) =
            kinds.iter().find(|kind| !matches!(kind, Type::Sql(_) | Type::Postgres(PgType::Json)))
        {
            return fail(Code::Unsupported, format!("JSON_BUILD_OBJECT does not take {kind}"));
        }
        let detail = format!("{kinds:?}");
        let build = move |values: &[Value]| {
            let member = |(values, kinds): (&[Value], &[Type])| {
                format!("{} : {}", json(values[0], kinds[0], true), json(values[1], kinds[1], false))
            };
            let members: Vec<_> = values.chunks(2).zip(kinds.chunks(2)).map(member).collect();
            Ok(Row::from_iter([Value::Bytes(format!("{{{}}}", members.join(", ")).as_bytes())]))
        };
        let exprs = arguments.into_iter().map(|argument| argument.expr).collect();
        let call = rowwise("json_build_object", DataType::Text, build).with_detail(detail).call(exprs);
        Ok(typed(Typed::new(call, DataType::Text), PgType::Json))
    }
}

fn json(value: Value, kind: Type, is_key: bool) -> String {
    let mut written = Vec::new();
    if !value.is_null() {
        text::write(value, kind.held_as(), &mut written);
    }
    let written = String::from_utf8_lossy(&written);
    match (value, kind.held_as()) {
        _ if is_key => serde_json::Value::from(written).to_string(),
        (Value::Null, _) => "null".into(),
        (Value::Int(truth), DataType::Boolean) => (truth == 1).to_string(),
        (Value::Float(number), _) if number.is_finite() => written.into(),
        (_, number) if number.scale().is_some() || kind == Type::Postgres(PgType::Json) => written.into(),
        _ => serde_json::Value::from(written).to_string(),
    }
}

/// Passes a count through, unless it is more than can be made into rows.
fn bounded() -> Native {
    const MOST: i128 = lowering::MOST_ELEMENTS;
    Native::by_row(lowering::BOUNDED, DataType::BigInt, |values, out| match values[0] {
        Value::Int(count) if count > MOST => fail(Code::Limit, format!("an array makes at most {MOST} rows")),
        count => {
            out.push(count);
            Ok(())
        }
    })
}
