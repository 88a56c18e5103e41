//! Arrays of one dimension, held in PostgreSQL's text form.

use std::collections::HashSet;

use ampdb_rows::{Code, ColumnBuilder, DataType, Rounding, Row, Value, fold, postgres, text};
use arrow::array::ArrayRef;
use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, Operator, lit},
    sql::sqlparser::ast,
};

use super::{
    PgType,
    array_form::{array_elements, array_text, element_text, elements_up_to},
    functions::{null, rowwise, string},
    is_array, typed,
};
use crate::query::{
    bind::{Binder, Type, Typed, exprs::parameter_position, types::roomy},
    error::{Result, fail, unsupported},
    functions::{Native, text::fold as fold_text},
};

/// Each AMP makes an expression of every element that a value is compared with.
const MOST_COMPARED: usize = 250_000;

fn written(value: Value, data_type: DataType) -> Option<String> {
    let mut bytes = Vec::new();
    (!value.is_null()).then(|| {
        text::write(value, data_type, &mut bytes);
        String::from_utf8_lossy(&bytes).into()
    })
}

fn parsed(element: Option<&str>, data_type: DataType) -> ampdb_rows::Result<Row> {
    let Some(element) = element else { return Ok(null()) };
    Ok(Row::from_iter([text::parse(element.as_bytes(), data_type, Rounding::Refuse, &mut Vec::new())?]))
}

fn text_row(text: &str) -> Row {
    Row::from_iter([Value::Bytes(text.as_bytes())])
}

fn elements_of(array: Value) -> ampdb_rows::Result<Vec<Option<String>>> {
    array_elements(string(array))
}

/// The type of its elements, and the subscript of the first.
fn shape(array: &Typed) -> Result<(DataType, i32)> {
    match array.kind {
        Type::Postgres(PgType::Array(element)) => Ok((element, 1)),
        Type::Postgres(PgType::Vector) => Ok((DataType::Integer, 0)),
        other => fail(Code::TypeMismatch, format!("an array is needed, not {other}")),
    }
}

fn array_of(expr: Expr, element: DataType) -> Typed {
    let element = if element.is_text() { DataType::Text } else { element };
    typed(Typed::new(expr, DataType::Text), PgType::Array(element))
}

/// Bytes that sort as the array does: element by element, with NULL highest.
pub(in crate::query::bind) fn array_key(array: Expr, element: DataType) -> Expr {
    let encode = move |values: &[Value], out: &mut ColumnBuilder| {
        let mut key = Vec::new();
        for text in elements_of(values[0])? {
            key.push(1 + u8::from(text.is_none()));
            match parsed(text.as_deref(), element)?.get(0) {
                Value::Null => {}
                Value::Int(int) => key.extend((int ^ i128::MIN).to_be_bytes()),
                Value::Float(float) => {
                    let bits = (float + 0.0).to_bits() as i64;
                    key.extend((if bits < 0 { !bits } else { bits ^ i64::MIN }).to_be_bytes());
                }
                Value::Bytes(bytes) => key.extend(bytes.iter().flat_map(|&byte| [1, byte]).chain([0])),
            }
        }
        out.push(Value::Bytes(&key));
        Ok(())
    };
    Native::by_row("array_key", DataType::Varbyte(ampdb_rows::MAX_VALUE_BYTES), encode)
        .with_detail(element)
        .call(vec![array])
}

impl Binder<'_> {
    /// `ARRAY[a, b]`
    pub(super) fn array(&mut self, elements: Vec<Typed>) -> Result<Typed> {
        if elements.iter().any(is_array) {
            return unsupported("arrays of arrays");
        }
        let elements = self.unify(elements)?;
        let Some(element) = elements.first().map(|first| first.kind.settled()) else {
            return Ok(array_of(lit("{}"), DataType::Text));
        };
        let exprs =
            elements.into_iter().map(|value| Ok(self.cast(value, element)?.expr)).collect::<Result<_>>()?;
        let build = move |values: &[Value]| {
            Ok(text_row(&array_text(values.iter().map(|&value| written(value, element)))))
        };
        Ok(array_of(rowwise("array", DataType::Text, build).with_detail(element).call(exprs), element))
    }

    /// Checks each element, and writes it as its type does.
    pub(super) fn read_array(&mut self, array: Typed, element: DataType) -> Result<Typed> {
        let read = move |values: &[Value]| {
            if values[0].is_null() {
                return Ok(null());
            }
            let convert =
                |text: &Option<String>| Ok(written(parsed(text.as_deref(), element)?.get(0), element));
            let elements =
                elements_of(values[0])?.iter().map(convert).collect::<ampdb_rows::Result<Vec<_>>>()?;
            Ok(text_row(&array_text(elements)))
        };
        let text = self.array_text(array, element)?;
        Ok(array_of(
            rowwise("read_array", DataType::Text, read).with_detail(element).call(vec![text]),
            element,
        ))
    }

    /// A parameter's first use says whether its client is to send an array, and of what.
    pub(in crate::query::bind) fn describe_parameter(&self, used: &Expr, array_oid: Option<u32>) {
        if let Expr::Placeholder(parameter) = used
            && let Ok(position) = parameter_position(&parameter.id)
        {
            self.context.array_params.lock().entry(position).or_insert(array_oid);
        }
    }

    /// The text of what is used as an array.
    fn array_text(&mut self, array: Typed, element: DataType) -> Result<Expr> {
        let described = postgres::Type::of(if element.is_text() { DataType::Text } else { element });
        self.describe_parameter(&array.expr, Some(described.array_oid));
        Ok(self.cast(array, DataType::Text)?.expr)
    }

    /// ARRAY_AGG, which `aggregate` computes as STRING_AGG of these arguments.
    pub(super) fn array_aggregate(
        &mut self,
        value: Typed,
        aggregate: impl FnOnce(&mut Self, Vec<Typed>) -> Result<Typed>,
    ) -> Result<Typed> {
        if is_array(&value) {
            return unsupported("arrays of arrays");
        }
        let element = value.kind.settled();
        let write = move |values: &[Value]| Ok(text_row(&element_text(written(values[0], element))));
        let text = rowwise("element", DataType::Text, write)
            .with_detail(element)
            .call(vec![self.cast(value, element)?.expr]);
        let joined = aggregate(self, vec![Typed::new(text, DataType::Text), self.text_literal(",")])?;
        let enclose = |values: &[Value], out: &mut ColumnBuilder| {
            out.push(Value::Bytes(format!("{{{}}}", string(values[0])).as_bytes()));
            Ok(())
        };
        Ok(array_of(Native::by_row("braces", DataType::Text, enclose).call(vec![joined.expr]), element))
    }

    /// `a[i]`, or a field of what `_pg_expandarray` gives, which is held as the array `{x,n}`.
    pub(super) fn access(&mut self, root: &ast::Expr, chain: &[ast::AccessExpr]) -> Result<Typed> {
        use ast::{AccessExpr as Access, Expr as A};
        let (mut root, mut chain) = (root.clone(), chain);
        if let A::Identifier(first) = &root {
            let mut parts = vec![first.clone()];
            while let [Access::Dot(A::Identifier(part)), rest @ ..] = chain {
                parts.push(part.clone());
                chain = rest;
            }
            root = A::CompoundIdentifier(parts);
        }
        let subscript = match chain {
            [Access::Subscript(ast::Subscript::Index { index })] => self.expr(index)?,
            [Access::Dot(A::Identifier(field))] if field.value.eq_ignore_ascii_case("x") => {
                self.number_literal("1")?
            }
            [Access::Dot(A::Identifier(field))] if field.value.eq_ignore_ascii_case("n") => {
                self.number_literal("2")?
            }
            _ => return unsupported("slices of arrays and fields of records"),
        };
        let (array, subscript) = (self.expr(&root)?, self.cast(subscript, DataType::BigInt)?);
        let (element, first) = shape(&array)?;
        let pick = move |values: &[Value]| match values {
            [array @ Value::Bytes(_), Value::Int(subscript)] => {
                let (elements, position) =
                    (elements_of(*array)?, usize::try_from(subscript - i128::from(first)).ok());
                parsed(position.and_then(|position| elements.get(position)?.as_deref()), element)
            }
            _ => Ok(null()),
        };
        let pick = rowwise("subscript", element, pick).with_detail(format!("{element} {first}"));
        Ok(self.loose(pick.call(vec![array.expr, subscript.expr]), Type::Sql(element)))
    }

    pub(super) fn concatenate(&mut self, left: Typed, right: Typed) -> Result<Typed> {
        let (element, _) = shape(if is_array(&left) { &left } else { &right })?;
        let mut exprs = Vec::new();
        for side in [left, right] {
            let whole = is_array(&side) || side.kind == Type::Unknown || side.text_literal().is_some();
            let side = if whole { side } else { self.array(vec![side])? };
            exprs.push(self.read_array(side, element)?.expr);
        }
        let join = |sides: &[Value]| {
            let sides = sides.iter().filter(|side| !side.is_null()).map(|&side| elements_of(side));
            let sides = sides.collect::<ampdb_rows::Result<Vec<_>>>()?;
            Ok(if sides.is_empty() { null() } else { text_row(&array_text(sides.concat())) })
        };
        Ok(array_of(rowwise("array_cat", DataType::Text, join).call(exprs), element))
    }

    /// `value = ANY (array)`
    pub(in crate::query::bind) fn any_element(
        &mut self,
        value: &ast::Expr,
        operator: Operator,
        array: &ast::Expr,
    ) -> Result<Expr> {
        let (value, array) = (self.expr(value)?, self.expr(array)?);
        if operator != Operator::Eq {
            return unsupported("comparing with an array's elements by anything but = ANY or <> ALL");
        }
        let vague = value.kind == Type::Unknown || value.text_literal().is_some();
        let element = if vague && is_array(&array) { shape(&array)?.0 } else { value.kind.held_as() };
        let common = if element.is_integer() { DataType::BigInt } else { roomy(element) };
        let folds = common.is_text() && (value.kind == Type::Postgres(PgType::Name) || value.ignores_case());
        let trims = matches!(element, DataType::Char(_));
        let keys_of = move |array: Value| {
            let key = |text: Option<String>| match text {
                Some(text) if folds => Ok(text_row(&fold(&text))),
                Some(text) if trims => Ok(text_row(text.trim_end_matches(' '))),
                text => parsed(text.as_deref(), common),
            };
            elements_up_to(MOST_COMPARED, string(array))?
                .into_iter()
                .map(key)
                .collect::<ampdb_rows::Result<Vec<_>>>()
        };
        let search = move |arrays: &[ArrayRef], rows| {
            let (mut found, mut known, mut keys) =
                (ColumnBuilder::new(DataType::Boolean, rows), Value::Null, HashSet::new());
            for row in 0..rows {
                let (value, array) = (Value::at(&arrays[0], row), Value::at(&arrays[1], row));
                if !array.is_null() && array != known {
                    (known, keys) = (array, keys_of(array)?.into_iter().collect());
                }
                found.push(match () {
                    _ if array.is_null() || (value.is_null() && !keys.is_empty()) => Value::Null,
                    _ if keys.contains(&Row::from_iter([value])) => Value::Int(1),
                    _ if keys.contains(&null()) => Value::Null,
                    _ => Value::Int(0),
                });
            }
            Ok(found.finish())
        };
        let as_list = move |value: Expr, array: &ArrayRef| {
            let keys = match Value::at(array, 0) {
                Value::Null => vec![null()],
                array => keys_of(array)?,
            };
            let mut column = ColumnBuilder::new(common, keys.len());
            keys.iter().for_each(|key| column.push(key.get(0)));
            let column = column.finish();
            let list = (0..keys.len()).map(|row| Ok(lit(ScalarValue::try_from_array(&column, row)?)));
            Ok(if keys.is_empty() { lit(false) } else { value.in_list(list.collect::<Result<_>>()?, false) })
        };
        let search = Native::new("any_element", DataType::Boolean.arrow(), search).taking_nulls();
        let value = self.cast(value, common)?.expr;
        let operands = vec![if folds { fold_text(value) } else { value }, self.array_text(array, element)?];
        Ok(search.with_rewrite(as_list).with_detail(format!("{common} {folds} {trims}")).call(operands))
    }

    /// CARDINALITY, ARRAY_LENGTH, ARRAY_LOWER and ARRAY_UPPER.
    pub(super) fn measure(&mut self, name: &str, array: Typed, dimension: Option<Typed>) -> Result<Typed> {
        let (first, function) = (i128::from(shape(&array)?.1), name.to_owned());
        let measure = move |values: &[Value], out: &mut ColumnBuilder| {
            let length = elements_of(values[0])?.len() as i128;
            out.push(match function.as_str() {
                "cardinality" => Value::Int(length),
                _ if length == 0 || values[1] != Value::Int(1) => Value::Null,
                "array_lower" => Value::Int(first),
                "array_upper" => Value::Int(first + length - 1),
                _ => Value::Int(length),
            });
            Ok(())
        };
        let dimension = dimension
            .map_or(Ok(lit(1)), |given| self.cast(given, DataType::Integer).map(|given| given.expr))?;
        let measure =
            Native::by_row("measure", DataType::Integer, measure).with_detail(format!("{name} {first}"));
        Ok(Typed::new(measure.call(vec![array.expr, dimension]), DataType::Integer))
    }

    /// ARRAY_TO_STRING
    pub(super) fn join_elements(&mut self, array: Typed, separator: Typed) -> Result<Typed> {
        shape(&array)?;
        let join = |values: &[Value], out: &mut ColumnBuilder| {
            let elements: Vec<_> = elements_of(values[0])?.into_iter().flatten().collect();
            out.push(Value::Bytes(elements.join(string(values[1])).as_bytes()));
            Ok(())
        };
        let operands = vec![array.expr, self.cast(separator, DataType::Text)?.expr];
        Ok(self.loose(
            Native::by_row("array_to_string", DataType::Text, join).call(operands),
            Type::Sql(DataType::Text),
        ))
    }
}
