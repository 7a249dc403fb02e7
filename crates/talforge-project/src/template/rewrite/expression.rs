//! Writing expressions. Each is written so that a filter can follow it.

use minijinja::machinery::ast::{BinOp, BinOpKind, Call, CallArg, CompareOpKind, Expr, Filter, Spanned, UnaryOpKind};

use super::Writer;

impl Writer<'_> {
    pub(super) fn expression(&mut self, expression: &Expr) {
        match expression {
            Expr::Var(name) => {
                if !self.bound.iter().any(|bound| bound == name.id) {
                    self.free.push(name.id.to_owned());
                }
                self.mark(name.span());
                self.write(name.id);
            }
            Expr::Const(constant) => {
                let (span, source) = (constant.span(), self.source);
                self.mark(span);
                self.write(source.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default());
            }
            Expr::List(list) => self.items("[", &list.items, "]"),
            Expr::Tuple(tuple) => self.items("(", &tuple.items, ")"),
            Expr::Map(map) => {
                self.write("{");
                for (key, value) in map.keys.iter().zip(&map.values) {
                    self.key(key);
                    self.write(": ");
                    self.expression(value);
                    self.write(", ");
                }
                self.write("}");
            }
            Expr::GetAttr(access) => {
                self.base(&access.expr);
                self.write(&format!(".{}", access.name));
            }
            Expr::GetItem(access) => {
                self.base(&access.expr);
                self.write("[");
                self.key(&access.subscript_expr);
                self.write("]");
            }
            Expr::Slice(slice) => {
                self.write("(");
                self.filtered(&slice.expr, "flat");
                for (lead, bound) in [(")[", &slice.start), (":", &slice.stop), (":", &slice.step)] {
                    self.write(lead);
                    if let Some(bound) = bound {
                        self.filtered(bound, "number");
                    }
                }
                self.write("]|eager");
            }
            Expr::Call(call) => {
                self.call(call);
                self.write("|block");
            }
            Expr::Filter(filter) => self.filter(filter),
            Expr::Test(test) => {
                self.expression(&test.expr);
                self.mark(test.span());
                self.write(&format!("|test({:?}, ", test.name));
                self.arguments(&test.args, Self::expression);
            }
            Expr::UnaryOp(operation) => {
                let is_not = matches!(operation.op, UnaryOpKind::Not);
                self.mark(operation.span());
                self.write(if is_not { "(not " } else { "(-(" });
                self.expression(&operation.expr);
                self.write(if is_not { ")" } else { "|number))" });
            }
            Expr::BinOp(operation) => self.binary(operation),
            Expr::Compare(chain) => {
                self.expression(&chain.expr);
                self.mark(chain.expr.span());
                self.write("|compare(");
                for step in &chain.ops {
                    self.write(&format!("{:?}, ", comparison(step.op)));
                    self.expression(&step.expr);
                    self.write(", ");
                }
                self.write(")");
            }
            Expr::IfExpr(first) => {
                // One pair of brackets for a whole chain, since the parser limits how far they nest.
                self.write("(");
                let mut choice = first;
                loop {
                    self.expression(&choice.true_expr);
                    self.write(" if ");
                    self.expression(&choice.test_expr);
                    let Some(other) = &choice.false_expr else { break };
                    self.write(" else ");
                    let Expr::IfExpr(next) = other else { break self.expression(other) };
                    choice = next;
                }
                self.write(")");
            }
        }
    }

    pub(super) fn filtered(&mut self, expression: &Expr, filter: &str) {
        self.expression(expression);
        self.write("|");
        self.write(filter);
    }

    /// Written so that `.`, `[` or `(` can follow. A plain name stays one, which lets MiniJinja name what is undefined.
    fn base(&mut self, expression: &Expr) {
        if matches!(expression, Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_)) {
            return self.expression(expression);
        }
        self.write("(");
        self.expression(expression);
        self.write(")");
    }

    fn key(&mut self, key: &Expr) {
        if matches!(key, Expr::Const(_)) { self.expression(key) } else { self.filtered(key, "flat") }
    }

    fn items(&mut self, open: &str, items: &[Expr], close: &str) {
        self.write(open);
        for item in items {
            self.expression(item);
            self.write(", ");
        }
        self.write(close);
    }

    pub(super) fn call(&mut self, call: &Spanned<Call>) {
        // The name may be a macro's, which can read anything.
        self.note_effect();
        self.base(&call.expr);
        self.write("(");
        // `loop.changed` compares its arguments.
        let compares = matches!(&call.expr, Expr::GetAttr(method) if method.name == "changed");
        self.arguments(&call.args, if compares { Self::key } else { Self::expression });
    }

    /// With the closing bracket.
    fn arguments(&mut self, arguments: &[CallArg], write: fn(&mut Self, &Expr)) {
        for argument in arguments {
            match argument {
                CallArg::Pos(value) => write(self, value),
                CallArg::Kwarg(name, value) => {
                    self.write(&format!("{name}="));
                    write(self, value);
                }
                CallArg::PosSplat(value) => {
                    self.write("*");
                    self.filtered(value, "flat");
                }
                CallArg::KwargSplat(value) => {
                    self.write("**");
                    self.expression(value);
                }
            }
            self.write(", ");
        }
        self.write(")");
    }

    fn filter(&mut self, filter: &Spanned<Filter>) {
        if self.can_share(|writer| writer.filter(filter)) {
            let recall = self.recall();
            self.write(&format!("(0|recalled if {recall} else "));
            self.shared(|writer| writer.filter(filter));
            return self.write("|remember)");
        }
        match &filter.expr {
            Some(value) => self.expression(value),
            // The first filter of a `filter` or `set` block, which gets what the body printed.
            None => {
                self.note_effect();
                self.write("block");
            }
        }
        self.mark(filter.span());
        self.write(&format!("|apply({:?}, ", filter.name));
        self.arguments(&filter.args, Self::expression);
    }

    fn binary(&mut self, operation: &Spanned<BinOp>) {
        let compare = |kind| format!("compare({:?}, ", comparison(kind));
        let filter = match operation.op {
            BinOpKind::Eq => compare(CompareOpKind::Eq),
            BinOpKind::Ne => compare(CompareOpKind::Ne),
            BinOpKind::Lt => compare(CompareOpKind::Lt),
            BinOpKind::Lte => compare(CompareOpKind::Lte),
            BinOpKind::Gt => compare(CompareOpKind::Gt),
            BinOpKind::Gte => compare(CompareOpKind::Gte),
            BinOpKind::In => compare(CompareOpKind::In),
            BinOpKind::Add => "add(".to_owned(),
            BinOpKind::Concat => "concat(".to_owned(),
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                self.write("(");
                self.logic(operation);
                return self.write(")");
            }
            BinOpKind::Sub => return self.arithmetic(operation, " - "),
            BinOpKind::Mul => return self.arithmetic(operation, " * "),
            BinOpKind::Div => return self.arithmetic(operation, " / "),
            BinOpKind::FloorDiv => return self.arithmetic(operation, " // "),
            BinOpKind::Rem => return self.arithmetic(operation, " % "),
            BinOpKind::Pow => return self.arithmetic(operation, " ** "),
        };
        self.expression(&operation.left);
        self.mark(operation.left.span());
        self.write("|");
        self.write(&filter);
        self.expression(&operation.right);
        self.write(")");
    }

    fn arithmetic(&mut self, operation: &BinOp, operator: &str) {
        self.write("(");
        self.filtered(&operation.left, "number");
        self.write(operator);
        self.filtered(&operation.right, "number");
        // A list times a number is lazy.
        self.write(if operator == " * " { ")|eager" } else { ")" });
    }

    /// A row of `and` or of `or` gets no brackets within, since the parser limits how far they nest.
    fn logic(&mut self, operation: &BinOp) {
        let word = |operation: &BinOp| match operation.op {
            BinOpKind::ScAnd => " and ",
            BinOpKind::ScOr => " or ",
            _ => "",
        };
        match &operation.left {
            Expr::BinOp(left) if word(left) == word(operation) => self.logic(left),
            left => self.expression(left),
        }
        self.write(word(operation));
        self.expression(&operation.right);
    }
}

fn comparison(kind: CompareOpKind) -> &'static str {
    match kind {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
