//! Writing statements.

use minijinja::machinery::ast::{BinOpKind, Expr, ForLoop, IfCond, Macro, Spanned, Stmt};

use super::Writer;

impl Writer<'_> {
    pub(super) fn statement(&mut self, statement: &Stmt) {
        // All others define something, load something or change a namespace.
        let only_prints = matches!(
            statement,
            Stmt::Template(_)
                | Stmt::EmitRaw(_)
                | Stmt::EmitExpr(_)
                | Stmt::IfCond(_)
                | Stmt::ForLoop(_)
                | Stmt::Set(_)
        );
        if !only_prints {
            self.note_effect();
        }
        match statement {
            Stmt::Template(template) => self.body(&template.children),
            Stmt::EmitRaw(own) => {
                // The span also covers blanks that `-%}` has cut.
                let start = own.span().start_offset as usize;
                let start = start + self.source.get(start..).and_then(|rest| rest.find(own.raw)).unwrap_or(0);
                let literal = own.raw.replace('\\', "\\\\").replace('"', "\\\"");
                self.mark(own.span());
                self.write(&format!("{{{{ \"{literal}\"|own({}) }}}}", self.place(start)));
            }
            Stmt::EmitExpr(emit) => {
                self.write("{{ ");
                self.expression(&emit.expr);
                self.mark(emit.span());
                self.write(&format!("|print({}) }}}}", self.place(emit.span().start_offset as usize)));
            }
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::IfCond(condition) => self.condition(condition),
            Stmt::WithBlock(with) => {
                self.write("{% with ");
                for (index, (target, value)) in with.assignments.iter().enumerate() {
                    self.write(if index == 0 { "" } else { ", " });
                    self.assignment(target, value);
                }
                self.block(&with.body, "with");
            }
            Stmt::Set(set) => {
                self.write("{% set ");
                self.assignment(&set.target, &set.expr);
                self.write(" %}");
            }
            Stmt::SetBlock(set) => {
                self.write("{% set ");
                self.target(&set.target);
                self.write("|");
                match &set.filter {
                    Some(filter) => self.expression(filter),
                    None => self.write("block"),
                }
                self.block(&set.body, "set");
            }
            Stmt::FilterBlock(block) => {
                self.write("{% filter ");
                self.expression(&block.filter);
                self.write(&format!("|print({})", self.place(block.filter_span.start_offset as usize)));
                self.block(&block.body, "filter");
            }
            // Values are never escaped, since they never pass through a parser.
            Stmt::AutoEscape(block) => self.body(&block.body),
            Stmt::Block(block) => {
                self.mark(block.span());
                self.write(&format!("{{% block {}{}", block.name, if block.required { " required" } else { "" }));
                self.block(if block.required { &[] } else { &block.body }, "block");
            }
            Stmt::Extends(extends) => {
                self.load("extends", extends.span(), &extends.name);
                self.write(" %}");
            }
            Stmt::Include(include) => {
                self.load("include", include.span(), &include.name);
                self.write(if include.ignore_missing { " ignore missing %}" } else { " %}" });
            }
            Stmt::Import(import) => {
                self.load("import", import.span(), &import.expr);
                self.write(" as ");
                self.target(&import.name);
                self.write(" %}");
            }
            Stmt::FromImport(import) => {
                self.load("from", import.span(), &import.expr);
                self.write(" import ");
                for (name, alias) in &import.names {
                    self.target(name);
                    if let Some(alias) = alias {
                        self.write(" as ");
                        self.target(alias);
                    }
                    self.write(", ");
                }
                self.write("%}");
            }
            Stmt::Macro(definition) => {
                self.mark(definition.span());
                self.write(&format!("{{% macro {}", definition.name));
                self.parameters(definition);
                self.block(&definition.body, "macro");
            }
            Stmt::CallBlock(block) => {
                self.write("{% call");
                self.parameters(&block.macro_decl);
                self.call(&block.call);
                self.block(&block.macro_decl.body, "call");
            }
            Stmt::Do(action) => {
                self.write("{% do ");
                self.call(&action.call);
                self.write(" %}");
            }
        }
    }

    /// What a body binds is forgotten after it. A later use then counts as free, which at worst shares too little.
    fn body(&mut self, statements: &[Stmt]) {
        let bound = self.bound.len();
        for statement in statements {
            self.statement(statement);
        }
        self.bound.truncate(bound);
    }

    /// The end of the opening tag, the body, and the closing tag.
    fn block(&mut self, statements: &[Stmt], keyword: &str) {
        self.write(" %}");
        self.body(statements);
        self.write(&format!("{{% end{keyword} %}}"));
    }

    fn load(&mut self, keyword: &str, span: minijinja::machinery::Span, name: &Expr) {
        self.mark(span);
        self.write(&format!("{{% {keyword} "));
        self.filtered(name, "flat");
    }

    fn parameters(&mut self, definition: &Macro) {
        let required = definition.args.len() - definition.defaults.len();
        self.write("(");
        for (index, name) in definition.args.iter().enumerate() {
            self.target(name);
            if let Some(position) = index.checked_sub(required) {
                self.write("=");
                self.expression(&definition.defaults[position]);
            }
            self.write(", ");
        }
        self.write(") ");
    }

    fn assignment(&mut self, target: &Expr, value: &Expr) {
        // The value is read before the name is bound.
        let bound = self.bound.len();
        self.target(target);
        let names = self.bound.split_off(bound);
        self.write(" = ");
        let check = format!("stored({})", changes_namespace(target));
        match value {
            // A list that grows was checked before. Walking it at each turn would take quadratic time.
            Expr::BinOp(sum) if matches!(sum.op, BinOpKind::Add) && is_same_name(target, &sum.left) => {
                self.expression(&sum.left);
                self.mark(sum.span());
                self.write("|add(");
                self.filtered(&sum.right, &check);
                self.write(")");
            }
            _ => self.filtered(value, &check),
        }
        self.bound.extend(names);
    }

    fn target(&mut self, target: &Expr) {
        match target {
            Expr::Var(name) => {
                self.mark(name.span());
                self.write(name.id);
                self.bound.push(name.id.to_owned());
            }
            Expr::List(names) => {
                self.write("(");
                for name in &names.items {
                    self.target(name);
                    self.write(", ");
                }
                self.write(")");
            }
            _ => {
                self.note_effect();
                self.expression(target);
            }
        }
    }

    /// A chain of `elif` becomes a row of `if`s with a flag, since MiniJinja's compiler recurses for each `elif` too.
    fn condition(&mut self, first: &Spanned<IfCond>) {
        if !matches!(first.false_body[..], [Stmt::IfCond(_)]) {
            self.write("{% if ");
            self.expression(&first.expr);
            self.write(" %}");
            self.body(&first.true_body);
            self.write("{% else");
            return self.block(&first.false_body, "if");
        }
        let flag = format!("_none_of_{}", first.span().start_offset);
        self.write(&format!("{{% set {flag} = true %}}"));
        let mut branch = first;
        loop {
            self.write(&format!("{{% if {flag} and "));
            self.expression(&branch.expr);
            self.write(" %}");
            self.body(&branch.true_body);
            self.write(&format!("{{% set {flag} = false %}}{{% endif %}}"));
            let [Stmt::IfCond(next)] = &branch.false_body[..] else { break };
            branch = next;
        }
        self.write(&format!("{{% if {flag}"));
        self.block(&branch.false_body, "if");
    }

    fn for_loop(&mut self, each: &Spanned<ForLoop>) {
        // An `else` lies outside the loop's scope, so what it sets would outlive the loop.
        if each.else_body.is_empty() && self.can_share(|writer| writer.whole_loop(each)) {
            let (recall, place) = (self.recall(), self.place(each.span().start_offset as usize));
            self.write(&format!("{{% if {recall} %}}{{{{ 0|recalled|print({place}) }}}}{{% else %}}"));
            self.write(&format!("{{% filter block|remember|print({place}) %}}"));
            self.shared(|writer| writer.whole_loop(each));
            return self.write("{% endfilter %}{% endif %}");
        }
        // Only the body may be about this node, while the choice of items is about the fleet alone.
        if let (Expr::Var(item), Some(_), false) = (&each.target, &each.filter_expr, each.recursive)
            && self.can_share(|writer| writer.loop_head(each))
        {
            let recall = self.recall();
            self.write(&format!("{{% if not {recall} %}}"));
            self.shared(|writer| writer.loop_head(each));
            self.write(&format!("{{% if {}|collect %}}{{% endif %}}{{% endfor %}}", item.id));
            self.write("{% if 0|collected|remember %}{% endif %}{% endif %}");
            self.write(&format!("{{% for {} in 0|recalled %}}", item.id));
            return self.loop_tail(each);
        }
        self.whole_loop(each);
    }

    fn whole_loop(&mut self, each: &Spanned<ForLoop>) {
        let bound = self.bound.len();
        self.loop_head(each);
        self.loop_tail(each);
        self.bound.truncate(bound);
    }

    fn loop_head(&mut self, each: &Spanned<ForLoop>) {
        self.mark(each.span());
        self.write("{% for ");
        // The list is read before the names are bound, and the condition after.
        let bound = self.bound.len();
        self.target(&each.target);
        let names = self.bound.split_off(bound);
        self.write(" in ");
        self.filtered(&each.iter, "flat");
        self.bound.extend(names);
        if let Some(condition) = &each.filter_expr {
            self.write(" if ");
            self.expression(condition);
        }
        self.write(if each.recursive { " recursive %}" } else { " %}" });
    }

    fn loop_tail(&mut self, each: &Spanned<ForLoop>) {
        self.bound.push("loop".to_owned());
        self.body(&each.body);
        if !each.else_body.is_empty() {
            // The loop's names mean something else here, which `bound` does not say.
            self.note_effect();
            self.write("{% else %}");
            self.body(&each.else_body);
        }
        self.write("{% endfor %}");
    }
}

fn changes_namespace(target: &Expr) -> bool {
    match target {
        Expr::List(names) => names.items.iter().any(changes_namespace),
        _ => matches!(target, Expr::GetAttr(_)),
    }
}

fn is_same_name(one: &Expr, other: &Expr) -> bool {
    match (one, other) {
        (Expr::Var(one), Expr::Var(other)) => one.id == other.id,
        (Expr::GetAttr(one), Expr::GetAttr(other)) => one.name == other.name && is_same_name(&one.expr, &other.expr),
        _ => false,
    }
}
