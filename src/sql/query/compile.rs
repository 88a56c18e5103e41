//! From logical expressions to ones that can be evaluated, with the values of this run's placeholders.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use ampdb_rows::{ColumnBuilder, DataType, Row, UTC};
use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions},
    compute::{SortOptions, filter_record_batch},
    datatypes::SchemaRef,
};
use datafusion::{
    common::{
        DFSchema, ScalarValue,
        config::ConfigOptions,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        BinaryExpr, Expr, Operator, SortExpr, binary_expr, case, execution_props::ExecutionProps, lit,
        physical_planning_context::PhysicalPlanningContext, simplify::SimplifyContext,
    },
    optimizer::simplify_expressions::ExprSimplifier,
    physical_expr::{PhysicalExpr, PhysicalSortExpr, create_physical_expr},
};

use super::{
    error::{Result, fail},
    functions::{Native, SEALED},
    logical::{NOW, contains},
};

/// A guarded condition is written out twice, which doubles its size at each level.
const MOST_GUARDED_NODES: usize = 200_000;

pub(super) type Compiled = Arc<dyn PhysicalExpr>;

pub(super) static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut options = ConfigOptions::new();
    options.execution.sort_spill_reservation_bytes = 1 << 20;
    Arc::new(options)
});

pub(super) static PROPERTIES: LazyLock<ExecutionProps> =
    LazyLock::new(|| ExecutionProps { config_options: Some(OPTIONS.clone()), ..ExecutionProps::new() });

/// Folds an expression that reads no column into a literal, where that is possible before the run.
pub(super) fn simplify(expr: Expr) -> Result<Expr> {
    if expr.as_literal().is_some()
        || contains(&expr, |part| {
            !matches!(part, Expr::Literal(..) | Expr::Cast(_) | Expr::ScalarFunction(_))
        })
    {
        return Ok(expr);
    }
    simplify_over(expr, Arc::new(DFSchema::empty()))
}

pub(super) fn simplify_over(expr: Expr, schema: Arc<DFSchema>) -> Result<Expr> {
    let context = SimplifyContext::builder().with_config_options(OPTIONS.clone()).with_schema(schema).build();
    Ok(ExprSimplifier::new(context).simplify(expr)?)
}

/// The values of placeholders: parameters, the time, and the subqueries that have run.
#[derive(Clone)]
pub(super) struct Bindings(HashMap<String, ScalarValue>);

impl Bindings {
    pub fn new(types: &[DataType], params: &Row) -> Result<Self> {
        let now =
            ScalarValue::TimestampMicrosecond(Some(chrono::Utc::now().timestamp_micros()), Some(UTC.into()));
        let mut values = HashMap::from([(NOW.to_owned(), now)]);
        for (position, (&data_type, value)) in types.iter().zip(params.values()).enumerate() {
            let value = ScalarValue::try_from_array(&ColumnBuilder::repeat(value, data_type, 1), 0)?;
            values.insert(format!("${}", position + 1), value);
        }
        Ok(Self(values))
    }

    pub fn insert(&mut self, name: String, value: ScalarValue) {
        self.0.insert(name, value);
    }

    /// `expr` as it is run.
    pub fn bind(&self, expr: &Expr) -> Result<Expr> {
        let bound = expr.clone().transform_up(|part| match part {
            Expr::Placeholder(placeholder) => match self.0.get(&placeholder.id) {
                Some(value) => Ok(Transformed::yes(lit(value.clone()))),
                None => Ok(fail(
                    ampdb_rows::Code::BadParameter,
                    format!("there is no value for {}", placeholder.id),
                )?),
            },
            // DataFusion evaluates both sides for all rows, but the left may be the right's guard.
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
                if can_fail(&right) || (op == Operator::And && can_fail(&left)) =>
            {
                // Its optimizer may also have moved a guard to the right of an AND.
                let (left, right) = if can_fail(&right) { (left, right) } else { (right, left) };
                let mut nodes = 0;
                if right.exists(|_| {
                    nodes += 1;
                    Ok(nodes > MOST_GUARDED_NODES)
                })? {
                    return Ok(fail(
                        ampdb_rows::Code::Limit,
                        "conditions that divide or convert nest too deeply",
                    )?);
                }
                let (decisive, unknown) = (lit(op == Operator::Or), lit(ScalarValue::Boolean(None)));
                let mut guarded = case(*left);
                Ok(Transformed::yes(
                    guarded
                        .when(decisive.clone(), decisive)
                        .when(lit(op != Operator::Or), *right.clone())
                        .otherwise(binary_expr(unknown, op, *right))?,
                ))
            }
            _ if let Some([condition]) = Native::arguments_of(SEALED, &part) => {
                Ok(Transformed::yes(condition.clone()))
            }
            _ if let Some((Native { rewrite: Some(rewrite), .. }, [first, second])) = Native::of(&part)
                && !second.any_column_refs()
                && !second.is_volatile() =>
            {
                Ok(Transformed::yes(rewrite(first.clone(), &self.constant(second)?)?))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(bound?.data)
    }

    pub fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Compiled> {
        compile_bound(&self.bind(expr)?, schema)
    }

    pub fn compile_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &DFSchema,
    ) -> Result<Vec<Compiled>> {
        exprs.into_iter().map(|expr| self.compile(expr, schema)).collect()
    }

    pub fn compile_order(&self, keys: &[SortExpr], schema: &DFSchema) -> Result<Vec<PhysicalSortExpr>> {
        keys.iter()
            .map(|key| Ok(PhysicalSortExpr::new(self.compile(&key.expr, schema)?, sort_options(key))))
            .collect()
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expr: &Expr) -> Result<ArrayRef> {
        if let Some(value) = expr.as_literal() {
            return Ok(value.to_array()?);
        }
        let nothing = DFSchema::empty();
        evaluate(&self.compile(expr, &nothing)?, &batch_of(nothing.inner(), Vec::new(), 1)?)
    }
}

pub(super) fn compile_bound(expr: &Expr, schema: &DFSchema) -> Result<Compiled> {
    Ok(create_physical_expr(expr, schema, &PROPERTIES, &PhysicalPlanningContext::default())?)
}

/// Whether `expr` divides or converts a column's values, which is what conditions are written to guard.
fn can_fail(expr: &Expr) -> bool {
    use datafusion::logical_expr::ScalarUDFImpl;
    contains(expr, |part| {
        Native::of(part).is_some_and(|(function, arguments)| match function.name() {
            "checked_divide" | "checked_modulo" => arguments[1].any_column_refs(),
            "checked_cast" | "to_date" => arguments[0].any_column_refs(),
            _ => false,
        })
    })
}

pub(super) fn sort_options(key: &SortExpr) -> SortOptions {
    SortOptions { descending: !key.asc, nulls_first: key.nulls_first }
}

pub(super) fn evaluate(expr: &Compiled, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}

pub(super) fn evaluate_all(exprs: &[Compiled], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| evaluate(expr, batch)).collect()
}

/// The rows that pass every test. A test sees only the rows that passed those before it.
pub(super) fn passing(tests: &[Compiled], mut batch: RecordBatch) -> Result<RecordBatch> {
    for test in tests {
        if batch.num_rows() > 0 {
            let verdicts = evaluate(test, &batch)?;
            let verdicts: &BooleanArray = verdicts.as_boolean();
            batch = filter_record_batch(&batch, verdicts)?;
        }
    }
    Ok(batch)
}

/// A batch, which keeps its count of rows even if it has no column.
pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
