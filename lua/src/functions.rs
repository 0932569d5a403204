//! Names Lua functions. They have no names of their own, so each is known by its source and
//! lines, and named after its definition in the source text where that can be read.

use std::ffi::{CStr, c_char, c_int};
use std::rc::Rc;

use hashbrown::HashMap;
use mlua::ffi;
use stackspy::SourceSection;
use stackspy::guest::GuestFrame;

pub(crate) struct Source {
    /// Tells sources apart, whatever their names.
    pub(crate) number: usize,
    name: Rc<str>,
    lines: Vec<String>,
}

impl Source {
    pub(crate) fn line(&self, line: c_int) -> SourceSection {
        SourceSection::new(&*self.name, line.max(1) as u32).with_language("lua")
    }

    /// The name and section of the function on these lines.
    pub(crate) fn function(
        &self,
        first: c_int,
        last: c_int,
        called_as: impl FnOnce() -> Option<String>,
    ) -> (String, SourceSection) {
        let written =
            || defined_name(self.lines.get(usize::try_from(first - 1).ok()?)?).map(str::to_owned);
        match first {
            0 => ("main chunk".to_owned(), self.line(1)),
            _ => {
                let name = written().or_else(called_as).unwrap_or_else(|| "(anonymous)".to_owned());
                (name, self.line(first).with_end(last.max(first) as u32, 0))
            }
        }
    }
}

/// The name in `function a.b:c(` or `c = function(`, if the line defines just one function.
fn defined_name(line: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | ':');
    let (before, after) =
        line.split_once("function").filter(|(_, after)| !after.contains("function"))?;
    let assigned =
        || before.trim_end().strip_suffix('=')?.trim_end().rsplit(|c| !is_in_name(c)).next();
    let name =
        Some(after.split_once('(')?.0.trim()).filter(|name| !name.is_empty()).or_else(assigned)?;
    (!name.is_empty() && name.chars().all(is_in_name)).then_some(name)
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) source: Rc<Source>,
    pub(crate) name: Rc<str>,
    pub(crate) frame: GuestFrame,
}

#[derive(Default)]
pub(crate) struct Functions {
    /// By the address of the chunk's name, and the lines. The collector may reuse that address, so
    /// the name's short form is kept to check it.
    recent: HashMap<(usize, c_int, c_int), (Box<CStr>, Function)>,
    sources: HashMap<Box<CStr>, Rc<Source>>,
    /// By source and lines, so that a function keeps the name that it first got.
    known: HashMap<(usize, c_int, c_int), Function>,
    /// By address and name: the mark of the native call, and the frame that stands for it.
    native: HashMap<(usize, Option<String>), [GuestFrame; 2]>,
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: The caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `level` must be a level of `state`.
unsafe fn called_as(state: *mut ffi::lua_State, level: &mut ffi::lua_Debug) -> Option<String> {
    // SAFETY: The caller vouches for the level.
    unsafe {
        ffi::lua_getinfo(state, c"n".as_ptr(), level);
        string(level.name).filter(|name| name != "?")
    }
}

impl Functions {
    /// The Lua function at a level; `None` for a native one.
    ///
    /// # Safety
    /// `level` must be a level of `state`, at a safe point.
    pub(crate) unsafe fn at(
        &mut self,
        state: *mut ffi::lua_State,
        level: &mut ffi::lua_Debug,
    ) -> Option<&Function> {
        const MOST_RECENT: usize = 1 << 16;
        // SAFETY: The caller vouches for the level, and Lua fills in C strings.
        unsafe {
            ffi::lua_getinfo(state, c"S".as_ptr(), level);
            if level.linedefined < 0 {
                return None;
            }
            let key = (level.source.addr(), level.linedefined, level.lastlinedefined);
            let short = CStr::from_ptr(level.short_src.as_ptr());
            if self.recent.get(&key).is_none_or(|(known, _)| **known != *short) {
                if self.recent.len() == MOST_RECENT {
                    self.recent.clear();
                }
                let short = Box::<CStr>::from(short);
                let source = self.source(CStr::from_ptr(level.source), &short);
                let function =
                    self.known.entry((source.number, key.1, key.2)).or_insert_with(|| {
                        let (name, section) =
                            source.function(key.1, key.2, || called_as(state, level));
                        Function {
                            frame: GuestFrame::new(&name, section),
                            name: name.into(),
                            source,
                        }
                    });
                self.recent.insert(key, (short, function.clone()));
            }
            self.recent.get(&key).map(|(_, function)| function)
        }
    }

    /// The name of a function that is not running.
    ///
    /// # Safety
    /// `function` must have been filled with option `S`.
    #[cfg(feature = "luajit")]
    pub(crate) unsafe fn name_without_level(&mut self, function: &ffi::lua_Debug) -> String {
        // SAFETY: The caller vouches for the strings.
        let source = unsafe {
            self.source(
                CStr::from_ptr(function.source),
                CStr::from_ptr(function.short_src.as_ptr()),
            )
        };
        let place = || Some(source.line(function.linedefined).to_string());
        source.function(function.linedefined, function.lastlinedefined, place).0
    }

    /// A chunk's name is `@file`, `=label`, or else its text.
    fn source(&mut self, chunk: &CStr, short: &CStr) -> Rc<Source> {
        let number = self.sources.len();
        let source = self.sources.entry(chunk.into()).or_insert_with(|| {
            let chunk = chunk.to_string_lossy();
            let (name, text) = match chunk.split_at_checked(1) {
                // Not a pipe or a device, which reading would consume or wait for.
                Some(("@", path))
                    if path.ends_with(".rs") || !std::path::Path::new(path).is_file() =>
                {
                    (path.into(), Vec::new())
                }
                Some(("@", path)) => (path.into(), std::fs::read(path).unwrap_or_default()),
                Some(("=", label)) => (label.into(), Vec::new()),
                _ => (short.to_string_lossy().into(), chunk.as_bytes().to_vec()),
            };
            Rc::new(Source {
                number,
                name,
                lines: String::from_utf8_lossy(&text).lines().map(str::to_owned).collect(),
            })
        });
        source.clone()
    }

    /// For a native function: the mark of its call, and a frame under the name that Lua called it by.
    ///
    /// # Safety
    /// As for [`at`](Self::at), and `state` must have a free stack slot.
    pub(crate) unsafe fn native_at(
        &mut self,
        state: *mut ffi::lua_State,
        level: &mut ffi::lua_Debug,
    ) -> [GuestFrame; 2] {
        // SAFETY: The caller vouches for the level and the slot, which is given back.
        let key = unsafe {
            ffi::lua_getinfo(state, c"f".as_ptr(), level);
            let address = ffi::lua_tocfunction(state, -1).map_or(0, |function| function as usize);
            ffi::lua_pop(state, 1);
            (address, called_as(state, level))
        };
        *self.native.entry(key).or_insert_with_key(|(address, name)| {
            let section = SourceSection::new("[C]", 0).with_language("lua").with_internal(true);
            let frame = GuestFrame::new(name.as_deref().unwrap_or("(native)"), section);
            [GuestFrame::native_call(*address as *const ()), frame]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::defined_name;

    #[test]
    fn a_definition_gives_its_name_only_where_that_is_certain() {
        assert_eq!(defined_name("local function fib(n)"), Some("fib"));
        assert_eq!(defined_name("function M.Tree:size ()"), Some("M.Tree:size"));
        assert_eq!(defined_name("  local t = { cmp = function(a, b)"), Some("cmp"));
        assert_eq!(defined_name("table.sort(t, function(a, b)"), None);
        assert_eq!(defined_name("function a() return function() end end"), None);
    }
}
