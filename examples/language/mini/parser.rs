//! Parses a source by recursive descent, and resolves names to indices on the way.

use std::sync::Arc;

use stackspy::SourceSection;

use super::Error;
use super::builtins::Builtin;
use super::lexer::{self, Token};
use super::syntax::{Definition, Kind, Node, Operator, Role};

/// Everything that walks the tree recurses, so its height is limited.
const TALLEST_TREE: usize = 64;

/// From the weakest binding to the strongest.
const OPERATORS: [&[(&str, Operator)]; 3] = {
    use Operator::*;
    [
        &[
            ("<", Less),
            ("<=", AtMost),
            (">", Greater),
            (">=", AtLeast),
            ("==", Equal),
            ("!=", NotEqual),
        ],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("%", Remainder)],
    ]
};

struct Parser<'a> {
    file: Arc<str>,
    tokens: Vec<Token<'a>>,
    at: usize,
    height: usize,
    functions: Vec<&'a str>,
    builtins: &'a [Builtin],
    locals: Vec<&'a str>,
}

/// The functions in the order of their definition, and last the script itself, as `main`.
pub(super) fn parse(
    file: &str,
    source: &str,
    builtins: &[Builtin],
) -> Result<Vec<Definition>, Error> {
    let tokens = lexer::tokens(source);
    let functions =
        tokens.windows(2).filter(|pair| pair[0].text == "fn").map(|pair| pair[1].text).collect();
    let mut parser = Parser {
        file: file.into(),
        tokens,
        at: 0,
        height: 0,
        functions,
        builtins,
        locals: Vec::new(),
    };
    let (mut definitions, mut script) = (Vec::new(), Vec::new());
    while !parser.peek().text.is_empty() {
        match parser.peek().text {
            "fn" => definitions.push(parser.function()?),
            _ => script.push(parser.statement()?),
        }
    }
    let body = parser.node(0, Role::Root, Kind::Block(script));
    definitions.push(Definition {
        name: "main".to_owned(),
        parameters: 0,
        locals: parser.locals.len(),
        body,
    });
    Ok(definitions)
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.at]
    }

    fn accept(&mut self, text: &str) -> bool {
        let is_next = self.peek().text == text;
        self.at += usize::from(is_next);
        is_next
    }

    fn error_at(&self, token: Token, message: String) -> Error {
        Error::new(message)
            .at(&SourceSection::new(self.file.clone(), token.line).with_column(token.column))
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.peek().text {
            "" => "the end of the file".to_owned(),
            text => format!("`{}`", text.escape_debug()),
        };
        self.error_at(self.peek(), format!("expected {what}, found {found}"))
    }

    fn expect(&mut self, text: &str) -> Result<(), Error> {
        if self.accept(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        let token =
            Some(self.peek()).filter(Token::is_word).ok_or_else(|| self.expected("a name"))?;
        self.at += 1;
        Ok(token.text)
    }

    fn deepen(&mut self) -> Result<(), Error> {
        self.height += 1;
        if self.height > TALLEST_TREE {
            return Err(
                self.error_at(self.peek(), format!("this is nested more than {TALLEST_TREE} deep"))
            );
        }
        Ok(())
    }

    /// A node for the tokens from `start` up to here.
    fn node(&self, start: usize, role: Role, kind: Kind) -> Node {
        let (first, last) = (self.tokens[start], self.tokens[self.at.saturating_sub(1)]);
        let section = SourceSection::new(self.file.clone(), first.line)
            .with_column(first.column)
            .with_end(last.line, last.last_column())
            .with_language("mini");
        let columns = if last.line == first.line {
            (last.last_column() + 1).saturating_sub(first.column)
        } else {
            60
        };
        let text: String = first.line_rest.chars().take(columns.min(60) as usize).collect();
        Node { kind, role, section, text: text.into(), probe: Default::default() }
    }

    /// Items between commas, up to `close`.
    fn list<T>(
        &mut self,
        close: &str,
        item: fn(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if self.peek().text != close {
                self.expect(",")?;
            }
        }
        Ok(items)
    }

    fn function(&mut self) -> Result<Definition, Error> {
        let start = self.at;
        self.expect("fn")?;
        let name = self.name()?.to_owned();
        self.expect("(")?;
        let parameters = self.list(")", Self::name)?;
        let (count, outer) = (parameters.len(), std::mem::replace(&mut self.locals, parameters));
        let block = self.block()?.kind;
        let locals = std::mem::replace(&mut self.locals, outer).len();
        Ok(Definition {
            name,
            parameters: count,
            locals,
            body: self.node(start, Role::Root, block),
        })
    }

    fn block(&mut self) -> Result<Box<Node>, Error> {
        let (start, height, mut statements) = (self.at, self.height, Vec::new());
        self.expect("{")?;
        self.deepen()?;
        while !self.accept("}") {
            statements.push(self.statement()?);
        }
        self.height = height;
        Ok(Box::new(self.node(start, Role::Branch, Kind::Block(statements))))
    }

    fn statement(&mut self) -> Result<Node, Error> {
        let start = self.at;
        let kind = if self.accept("if") {
            let (condition, then) = (self.boxed()?, self.block()?);
            Kind::If(condition, then, if self.accept("else") { Some(self.block()?) } else { None })
        } else if self.accept("while") {
            Kind::While(self.boxed()?, self.block()?)
        } else {
            let kind = self.simple_statement()?;
            self.expect(";")?;
            kind
        };
        Ok(self.node(start, Role::Statement, kind))
    }

    fn simple_statement(&mut self) -> Result<Kind, Error> {
        if self.accept("return") {
            return Ok(Kind::Return(self.boxed()?));
        }
        if self.accept("throw") {
            return Ok(Kind::Throw(self.boxed()?));
        }
        let declares = self.accept("let");
        if !declares && self.tokens.get(self.at + 1).is_none_or(|next| next.text != "=") {
            return Ok(self.expression()?.kind);
        }
        let (token, name) = (self.peek(), self.name()?);
        self.expect("=")?;
        let value = self.boxed()?;
        self.locals.extend(declares.then_some(name));
        let slot = self.locals.iter().rposition(|&local| local == name);
        Ok(Kind::Assign(
            slot.ok_or_else(|| self.error_at(token, format!("`{name}` needs a `let`")))?,
            value,
        ))
    }

    fn boxed(&mut self) -> Result<Box<Node>, Error> {
        self.expression().map(Box::new)
    }

    fn expression(&mut self) -> Result<Node, Error> {
        let height = self.height;
        self.deepen()?;
        self.binary(0).inspect(|_| self.height = height)
    }

    fn binary(&mut self, level: usize) -> Result<Node, Error> {
        let start = self.at;
        let Some(operators) = OPERATORS.get(level) else { return self.indexed() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.accept(sign)) {
            self.deepen()?;
            let kind = Kind::Binary(operator, Box::new(left), Box::new(self.binary(level + 1)?));
            left = self.node(start, Role::Expression, kind);
        }
        Ok(left)
    }

    fn indexed(&mut self) -> Result<Node, Error> {
        let start = self.at;
        let mut kind = self.primary()?;
        while self.peek().text == "[" {
            let list = Box::new(self.node(start, Role::Expression, kind));
            self.expect("[")?;
            self.deepen()?;
            kind = Kind::Binary(Operator::Index, list, self.boxed()?);
            self.expect("]")?;
        }
        Ok(self.node(start, Role::Expression, kind))
    }

    fn primary(&mut self) -> Result<Kind, Error> {
        let token = self.peek();
        let string = token.text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let literal = (token.text.parse().map(Kind::Int).ok())
            .or(token.text.parse().map(Kind::Bool).ok())
            .or(string.map(|text| Kind::Text(Arc::new(text.to_owned()))));
        if let Some(literal) = literal {
            self.at += 1;
            Ok(literal)
        } else if self.accept("[") {
            self.list("]", Self::expression).map(Kind::List)
        } else if self.accept("(") {
            let inner = self.expression()?;
            self.expect(")").map(|()| inner.kind)
        } else if token.is_word() {
            self.named()
        } else {
            Err(self.expected("a value"))
        }
    }

    fn named(&mut self) -> Result<Kind, Error> {
        let (token, name) = (self.peek(), self.name()?);
        let function = self.functions.iter().rposition(|&function| function == name);
        let kind = if self.accept("(") {
            let arguments = self.list(")", Self::expression)?;
            match (function, self.builtins.iter().rposition(|builtin| builtin.0 == name)) {
                (Some(function), _) => Some(Kind::Call(function, arguments)),
                (None, builtin) => builtin.map(|builtin| Kind::CallBuiltin(builtin, arguments)),
            }
        } else {
            self.locals
                .iter()
                .rposition(|&local| local == name)
                .map(Kind::Local)
                .or(function.map(Kind::Function))
        };
        kind.ok_or_else(|| self.error_at(token, format!("there is no `{name}`")))
    }
}
