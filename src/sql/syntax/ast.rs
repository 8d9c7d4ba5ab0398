//! The syntax tree. Names are already folded to lower case unless they were quoted.

mod ddl;

pub use self::ddl::*;
use super::Offset;

#[derive(Debug)]
pub enum Statement {
    Query(Query),
    Explain(Query, ExplainOptions),
    Copy(Box<Copy>),
    Transaction(TransactionCommand),
    Ddl(Ddl),
    Role(RoleChange),
    Setting(Setting),
    /// One setting, or all.
    Show(Option<String>),
    Vacuum {
        tables: Vec<Name>,
        reclaim: bool,
    },
    Checkpoint,
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    Discard(Discard),
    CreateExtension(String),
    DropExtension(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temporary,
}

#[derive(Clone, Copy, Debug)]
pub struct ExplainOptions {
    /// Whether to run the statement. The others say what is then shown.
    pub analyze: bool,
    pub buffers: bool,
    pub timing: bool,
    pub summary: bool,
}

/// A statement that is planned.
#[derive(Debug)]
pub enum Query {
    Select(Box<Select>),
    Insert(Box<Insert>),
    /// UPDATE or DELETE.
    Change(Box<Change>),
}

#[derive(Clone, Debug)]
pub struct Ident {
    pub text: String,
    pub at: Offset,
}

/// The name of a table, index or function.
#[derive(Clone, Debug)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
    pub at: Offset,
}

impl Name {
    /// Whether the name may refer to something in `schema`.
    pub fn may_be_in(&self, schema: &str) -> bool {
        self.schema.as_deref().is_none_or(|given| given == schema)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// VALUES and UNION are held as a `SELECT *` from them, which takes their ORDER BY and LIMIT.
#[derive(Debug, Default)]
pub struct Select {
    pub distinct: bool,
    pub items: Vec<SelectItem>,
    /// In the order written.
    pub from: Vec<FromItem>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub for_update: bool,
}

#[derive(Debug)]
pub enum SelectItem {
    Star { table: Option<String>, at: Offset },
    Expr { expr: Expr, alias: Option<String> },
}

#[derive(Debug)]
pub struct FromItem {
    pub source: FromSource,
    pub alias: Option<String>,
    pub column_aliases: Vec<Ident>,
    pub join: Join,
    pub at: Offset,
}

#[derive(Debug)]
pub enum FromSource {
    Table(Name),
    Call {
        name: Name,
        args: Vec<Expr>,
        with_ordinality: bool,
    },
    Subquery(Box<Select>),
    /// The rows of each query in turn.
    UnionAll(Vec<Select>),
    Values(Vec<Vec<Expr>>),
    /// Joins in parentheses.
    Joined(Vec<FromItem>),
}

impl FromItem {
    pub fn new(source: FromSource, at: Offset) -> Self {
        Self { source, alias: None, column_aliases: Vec::new(), join: Join::List, at }
    }
}

/// How an item of FROM is attached to those before it.
#[derive(Debug)]
pub enum Join {
    /// It is the first, or follows a comma.
    List,
    Cross,
    Inner(Expr),
    Left(Expr),
}

#[derive(Debug)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug)]
pub struct Insert {
    pub table: Name,
    pub alias: Option<String>,
    pub columns: Vec<Ident>,
    /// OVERRIDING SYSTEM VALUE.
    pub overrides_identity: bool,
    pub source: InsertSource,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<SelectItem>,
}

#[derive(Debug)]
pub struct OnConflict {
    pub arbiter: Arbiter,
    /// `None` for DO NOTHING.
    pub update: Option<DoUpdate>,
}

/// The unique indexes whose conflicts ON CONFLICT handles.
#[derive(Debug)]
pub enum Arbiter {
    Any,
    Columns(Vec<Ident>),
    Constraint(Ident),
}

#[derive(Debug)]
pub struct DoUpdate {
    pub assignments: Vec<(Ident, Expr)>,
    pub filter: Option<Expr>,
}

#[derive(Debug)]
pub enum InsertSource {
    /// DEFAULT VALUES is one empty row.
    Values(Vec<Vec<Expr>>),
    Select(Box<Select>),
}

#[derive(Debug)]
pub struct Change {
    pub table: Name,
    pub alias: Option<String>,
    /// `None` for DELETE.
    pub assignments: Option<Vec<(Ident, Expr)>>,
    pub filter: Option<Expr>,
    pub returning: Vec<SelectItem>,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub at: Offset,
}

#[derive(Debug)]
pub enum ExprKind {
    Null,
    Bool(bool),
    Integer(i64),
    /// Any other number, as written.
    Decimal(String),
    String(String),
    /// `$1` is 0.
    Parameter(usize),
    Default,
    Column {
        table: Option<String>,
        name: String,
    },
    Prefix(OperatorName, Box<Expr>),
    Infix(OperatorName, Box<[Expr; 2]>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// IS TRUE, IS FALSE or IS UNKNOWN.
    Is(Box<Expr>, Option<bool>),
    IsDistinct(Box<[Expr; 2]>),
    /// The operand, the low end and the high end.
    Between(Box<[Expr; 3]>),
    InList(Box<Expr>, Vec<Expr>),
    InSelect(Box<Expr>, Box<Select>),
    /// `operand comparison ANY (array)`, or ALL.
    Quantified(OperatorName, Quantifier, Box<[Expr; 2]>),
    /// `(a, b)`.
    Row(Vec<Expr>),
    /// `ARRAY[...]`.
    Array(Vec<Expr>),
    /// An array and a position in it.
    Subscript(Box<[Expr; 2]>),
    Subquery(SubqueryKind, Box<Select>),
    Case(Box<Case>),
    Cast(Box<Expr>, Box<TypeName>),
    Collate(Box<Expr>, Collation),
    Call(Box<Call>),
    /// A function that is written as a bare keyword, such as CURRENT_DATE.
    Keyword(&'static str),
}

pub type OperatorName = std::borrow::Cow<'static, str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantifier {
    Any,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubqueryKind {
    Scalar,
    Exists,
    Array,
}

#[derive(Debug)]
pub struct Case {
    pub operand: Option<Expr>,
    pub branches: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

#[derive(Debug)]
pub struct Call {
    pub name: String,
    pub args: Vec<Expr>,
    /// `count(*)`.
    pub star: bool,
    pub distinct: bool,
    pub filter: Option<Expr>,
}

#[derive(Debug)]
pub struct TypeName {
    /// As in `pg_type`: `int4`, not `integer`.
    pub name: String,
    pub modifiers: Vec<i32>,
    pub is_array: bool,
    pub at: Offset,
}

#[derive(Debug)]
pub struct Copy {
    pub direction: CopyDirection,
    pub options: Vec<(Ident, OptionValue)>,
}

#[derive(Debug)]
pub enum CopyDirection {
    In {
        table: Name,
        columns: Vec<Ident>,
    },
    /// `COPY table TO` is held as the SELECT that it stands for.
    Out(Query),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptionValue {
    Absent,
    Text(String),
    Columns(Vec<String>),
    Star,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionCommand {
    Begin { tag: &'static str, modes: TransactionModes },
    Commit,
    Rollback,
    Set(TransactionModes),
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// `None` leaves a mode as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<IsolationLevel>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    ReadCommitted,
    RepeatableRead,
}

impl IsolationLevel {
    /// As a setting has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadCommitted => "read committed",
            Self::RepeatableRead => "repeatable read",
        }
    }
}

#[derive(Debug)]
pub enum RoleChange {
    Create(String, RoleOptions),
    /// No name means CURRENT_USER.
    Alter(Option<String>, RoleOptions),
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
}

#[derive(Debug, Default)]
pub struct RoleOptions {
    pub superuser: Option<bool>,
    pub login: Option<bool>,
    /// `Some(None)` for PASSWORD NULL.
    pub password: Option<Option<String>>,
}

#[derive(Debug)]
pub enum Setting {
    /// No value means DEFAULT.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// SET SESSION CHARACTERISTICS.
    DefaultModes(TransactionModes),
    /// One setting, or all.
    Reset(Option<String>),
    AlterSystem {
        name: Option<String>,
        value: Option<String>,
    },
}
