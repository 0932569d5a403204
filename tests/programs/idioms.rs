//! Prints how each of many ways to allocate is headed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

#[inline(never)]
fn head<T>(work: impl FnOnce() -> T) {
    let (_, report) = stackspy::measure(|| black_box(work()));
    let context = &report.contexts()[0];
    println!("{} {}", context.call(), context.element_type().unwrap_or("-"));
}

fn main() {
    let (text, numbers) = black_box((String::from("text"), vec![1u16, 2]));
    head(|| black_box(&mut Vec::new()).push(1u32));
    head(|| vec![1u64, 2]);
    head(|| vec![1i8; 9]);
    head(|| format!("{text}!"));
    head(|| (0..9i32).collect::<Vec<_>>());
    head(|| Box::new(1f32));
    head(|| text.clone());
    head(|| numbers.clone());
    head(|| black_box(7).to_string());
    head(|| "text".to_owned());
    head(|| black_box(&mut String::new()).push('x'));
    head(|| Vec::<char>::with_capacity(3));
    head(|| Rc::new(1u8));
    head(|| Arc::new(1i64));
    head(|| black_box(&mut VecDeque::new()).push_back(true));
    head(|| black_box(&mut BTreeMap::new()).insert(1u8, 2u8));
    head(|| black_box(&mut HashMap::new()).insert(1u8, 2u16));
}
