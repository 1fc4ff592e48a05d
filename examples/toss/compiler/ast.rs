//! The syntax tree.

/// A byte offset into the source. It is also the `SourceLoc` of the code made from it.
pub type Position = u32;

#[derive(Clone, Copy)]
pub struct Name<'s> {
    pub text: &'s str,
    pub at: Position,
}

pub const LINE_END: usize = 0;

pub struct Program<'s> {
    pub classes: Vec<Class<'s>>,
    pub functions: Vec<Function<'s>>,
    /// The strings of all `print` statements, after the one at [`LINE_END`].
    pub texts: Vec<&'s str>,
}

pub struct Class<'s> {
    pub name: Name<'s>,
    pub parent: Name<'s>,
}

pub struct Function<'s> {
    pub name: Name<'s>,
    pub params: Vec<(Name<'s>, Type)>,
    pub result: Type,
    pub body: Body<'s>,
    pub effects: Effects<'s>,
}

/// What a function's body does somewhere, which the code at its entry depends on.
#[derive(Default)]
pub struct Effects<'s> {
    pub assigned: Vec<&'s str>,
    pub makes_calls: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Int,
    Array,
    /// As a function's result, it says that the function is one.
    Generator,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "an integer",
            Self::Array => "an array",
            Self::Generator => "a generator",
        }
    }
}

pub type Body<'s> = Vec<Node<Statement<'s>>>;
pub type Operand<'s> = Box<Node<Expression<'s>>>;

pub struct Node<T> {
    pub kind: T,
    pub at: Position,
}

pub enum Statement<'s> {
    Let(Name<'s>, Operand<'s>),
    Assign(Operand<'s>, Operand<'s>),
    Evaluate(Operand<'s>),
    Print(Vec<Printed<'s>>),
    If(Operand<'s>, Body<'s>, Body<'s>),
    While(Operand<'s>, Body<'s>),
    For(Name<'s>, [Operand<'s>; 2], Body<'s>),
    ForEach(Name<'s>, Operand<'s>, Body<'s>),
    Yield(Operand<'s>),
    Break,
    Continue,
    Return(Operand<'s>),
    Throw(Name<'s>, Operand<'s>, Option<Operand<'s>>),
    Rethrow,
    Try(Try<'s>),
}

pub struct Try<'s> {
    pub body: Body<'s>,
    pub catches: Vec<Catch<'s>>,
    pub finally: Option<Body<'s>>,
}

pub struct Catch<'s> {
    pub class: Name<'s>,
    pub value: Option<Name<'s>>,
    pub array: Option<Name<'s>>,
    pub body: Body<'s>,
}

pub enum Printed<'s> {
    /// An index into [`Program::texts`].
    Text(usize),
    Number(Operand<'s>),
}

pub enum Expression<'s> {
    Number(i64),
    Variable(Name<'s>),
    Call(Name<'s>, Vec<Operand<'s>>),
    NewArray(Operand<'s>),
    Length(Operand<'s>),
    Index(Operand<'s>, Operand<'s>),
    Binary(Operator, Operand<'s>, Operand<'s>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    BitAnd,
    BitXor,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}
