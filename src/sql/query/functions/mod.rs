//! The functions that ampdb computes itself, because DataFusion lacks them or would let a number wrap.

pub(super) mod arithmetic;
pub(super) mod cast;
pub(super) mod dates;
pub(super) mod hashing;
pub(super) mod math;
pub(super) mod ranks;
pub(super) mod sum;
pub(super) mod text;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use ampdb_rows::{ColumnBuilder, DataType, Slice, Value};
use arrow::{
    array::{Array, ArrayRef},
    datatypes::{DataType as Arrow, Field, FieldRef},
};
use datafusion::{
    common::{ScalarValue, plan_err},
    error::Result as FusionResult,
    logical_expr::{
        ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
        Volatility,
    },
};

use super::error::Result;

/// Takes arrays of one length, and that length.
type Kernel = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

/// Takes the first of two arguments, and the second's value.
type Rewrite = dyn Fn(Expr, &ArrayRef) -> Result<Expr> + Send + Sync;

/// A scalar function whose argument types the binder has already settled.
pub(super) struct Native {
    name: &'static str,
    /// Whatever else the kernel depends on. Functions are equal if name, detail and result are.
    pub detail: String,
    result: Arrow,
    strict: bool,
    /// Whether it can give NULL where it need not, for being strict.
    makes_nulls: bool,
    signature: Signature,
    kernel: Box<Kernel>,
    /// What to run instead, if the second argument is the same for all rows.
    pub rewrite: Option<Box<Rewrite>>,
}

impl Native {
    /// A function that gives NULL for any NULL argument.
    pub fn new(
        name: &'static str,
        result: Arrow,
        kernel: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self {
            name,
            detail: String::new(),
            result,
            strict: true,
            makes_nulls: true,
            signature,
            kernel: Box::new(kernel),
            rewrite: None,
        }
    }

    /// Calls `each` for every row with no NULL argument. It pushes one value.
    pub fn by_row(
        name: &'static str,
        result: DataType,
        each: impl Fn(&[Value<'_>], &mut ColumnBuilder) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, result.arrow(), move |arrays, rows| {
            let slices: Vec<_> = arrays.iter().map(|array| Slice::of(array)).collect();
            let (mut column, mut values) = (ColumnBuilder::new(result, rows), Vec::new());
            for row in 0..rows {
                if arrays.iter().any(|array| array.is_null(row)) {
                    column.push(Value::Null);
                } else {
                    values.clear();
                    values.extend(slices.iter().map(|slice| slice.get(row)));
                    each(&values, &mut column)?;
                }
            }
            Ok(column.finish())
        })
    }

    pub fn with_detail(self, detail: impl ToString) -> Self {
        Self { detail: detail.to_string(), ..self }
    }

    pub fn with_rewrite(
        self,
        rewrite: impl Fn(Expr, &ArrayRef) -> Result<Expr> + Send + Sync + 'static,
    ) -> Self {
        Self { rewrite: Some(Box::new(rewrite)), ..self }
    }

    pub fn taking_nulls(self) -> Self {
        Self { strict: false, ..self }
    }

    pub fn making_no_nulls(self) -> Self {
        Self { makes_nulls: false, ..self }
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    /// The function and the arguments of a call.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    pub fn arguments_of<'a>(name: &str, expr: &'a Expr) -> Option<&'a [Expr]> {
        Self::of(expr).filter(|(function, _)| function.name == name).map(|(_, arguments)| arguments)
    }

    fn identity(&self) -> (&str, &str, &Arrow) {
        (self.name, &self.detail, &self.result)
    }
}

impl ScalarUDFImpl for Native {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> FusionResult<Arrow> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> FusionResult<FieldRef> {
        let nullable =
            self.makes_nulls || (self.strict && call.arg_fields.iter().any(|field| field.is_nullable()));
        Ok(Arc::new(Field::new(self.name, self.result.clone(), nullable)))
    }

    fn is_strict(&self) -> bool {
        self.strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> FusionResult<ColumnarValue> {
        // The optimizer tries conditions on NULLs of no type, and takes an error for no answer.
        if call.args.iter().any(|argument| argument.data_type().is_null()) {
            return plan_err!("{} needs its arguments' types", self.name);
        }
        let constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let result = (self.kernel)(&arrays, arrays[0].len())?;
        Ok(match constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Native {}

impl Hash for Native {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

pub(super) const SEALED: &str = "sealed";

/// `condition`, which the simplifier will not combine with those around it. It is unwrapped before it is run.
pub(super) fn sealed(condition: Expr) -> Expr {
    Native::new(SEALED, Arrow::Boolean, |arrays, _| Ok(arrays[0].clone())).call(vec![condition])
}

/// Gives `value` if it is the only one that a scalar subquery found, which `count` tells.
pub(super) fn only_value(value: Expr, count: Expr, result: Arrow) -> Expr {
    let kernel = |arrays: &[ArrayRef], rows| match (0..rows).any(|row| int(Value::at(&arrays[1], row)) > 1) {
        true => Err(several_rows().into()),
        false => Ok(Arc::clone(&arrays[0])),
    };
    Native::new("only_value", result, kernel).taking_nulls().call(vec![value, count])
}

pub(super) fn several_rows() -> ampdb_rows::Error {
    ampdb_rows::Error::new(ampdb_rows::Code::SubqueryRows, "more than one value was returned by a subquery")
}

fn int(value: Value<'_>) -> i128 {
    if let Value::Int(int) = value { int } else { 0 }
}

fn bytes(value: Value<'_>) -> &[u8] {
    if let Value::Bytes(bytes) = value { bytes } else { &[] }
}

fn string(value: Value<'_>) -> &str {
    std::str::from_utf8(bytes(value)).expect("text arrays hold UTF-8")
}
