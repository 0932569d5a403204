//! Workloads whose stacks are deep and varied.

use serde_json::json;
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use crate::inputs::{pick, words};
use crate::keep;

fn expression(seed: usize, depth: usize) -> String {
    let inner = |branch: usize| expression(seed * 3 + branch, depth - 1);
    match if depth == 0 { 6 } else { pick(seed, 6) } {
        0 => format!("({} + {})", inner(1), inner(2)),
        1 => format!("coalesce({}, {})", inner(1), inner(2)),
        2 => format!("CASE WHEN {} > 0 THEN {} ELSE 0 END", inner(1), inner(2)),
        3 => format!("CAST({} AS BIGINT)", inner(1)),
        4 => format!("({})", query(seed * 3, depth - 1)),
        5 => format!("({} IN (1, {}))", inner(1), inner(2)),
        _ => format!("t.column_{}", pick(seed + 1, 40)),
    }
}

fn query(seed: usize, depth: usize) -> String {
    let [column, condition] = [1, 2].map(|part| expression(seed * 5 + part, depth));
    format!("SELECT {column} AS c FROM table_{} t WHERE {condition} ORDER BY c", pick(seed, 9))
}

pub fn queries() -> Box<dyn Fn()> {
    let text: String = (1..=20).map(|seed| query(seed, 5) + ";\n").collect();
    Box::new(move || {
        let statements = Parser::parse_sql(&GenericDialect, &text).unwrap();
        statements.iter().for_each(|statement| keep(statement.to_string()));
        keep(statements);
    })
}

const TEMPLATE: &str = r#"
    {% macro quote(comment) %}<blockquote>{{ body(comment) | trim }}</blockquote>{% endmacro %}
    {% macro boxed(title) %}<div title="{{ title | upper }}">{{ caller() }}</div>{% endmacro %}
    {% macro body(comment) %}
      <p>{{ comment.by | title }}: {{ comment.text | replace("a", "the") }}</p>
      {% for reply in comment.replies | sort(attribute="by") %}
        {% if reply.style == 0 %}{{ quote(reply) }}
        {% elif reply.style == 1 %}{% call boxed(reply.by) %}{{ body(reply) }}{% endcall %}
        {% else %}{{ body(reply) }}{% endif %}
      {% endfor %}
    {% endmacro %}
    {{ body(thread) }}
"#;

fn comment(seed: usize, depth: usize) -> serde_json::Value {
    let replies = if depth == 0 { 0 } else { 1 + pick(seed, 3) };
    let replies: Vec<_> = (1..=replies).map(|reply| comment(seed * 4 + reply, depth - 1)).collect();
    let (by, text, style) = (words(seed, 2), words(seed + 1, 8), pick(seed * seed, 3));
    json!({ "by": by, "text": text, "style": style, "replies": replies })
}

pub fn comments() -> Box<dyn Fn()> {
    let mut templates = minijinja::Environment::new();
    templates.add_template("thread", TEMPLATE).unwrap();
    let data = minijinja::Value::from_serialize(json!({ "thread": comment(1, 9) }));
    Box::new(move || keep(templates.get_template("thread").unwrap().render(&data).unwrap()))
}
