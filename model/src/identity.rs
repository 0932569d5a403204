//! Which function a frame is across builds, and whose.

use crate::{Author, FrameData, Origin, SourceSection};
use crate::{path, source};

/// Who can change a frame's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    /// The program's author.
    User,
    /// A dependency's author. The text is the name of the crate or the shared library.
    Dependency(String),
    /// The standard library, a note, or code of which nothing is known.
    Nobody,
}

impl FrameData {
    /// Whether the name is a Rust path, and not a guest's or one from another tool's file.
    pub fn has_rust_name(&self) -> bool {
        !matches!(self.origin, Origin::Guest | Origin::Marker) && self.inlined.is_some()
    }

    /// What identifies the function across builds, whatever their mangling and debug info.
    pub fn function_key(&self) -> String {
        if !self.has_rust_name() {
            return self.name.clone();
        }
        let path = path::canonical(&self.name);
        let file = self.section.as_ref().map(SourceSection::source);
        match file.filter(|file| !path::has_module(&path) && file.ends_with(".rs")) {
            None => path,
            Some(file) => match source::module(file) {
                Some(module) => format!("{module}::{path}"),
                None => format!("{path} ({})", file.replace('\\', "/")),
            },
        }
    }

    /// Whether the frame is in Rust's standard library, compiled into a guest.
    pub fn is_guests_library(&self) -> bool {
        let is_library = |section: &SourceSection| {
            section.source().ends_with(".rs") && source::is_library(section.source())
        };
        self.origin == Origin::Guest && self.section.as_ref().is_some_and(is_library)
    }

    /// Who can change the frame's code.
    pub fn owner(&self) -> Owner {
        match (self.origin, &self.section) {
            (Origin::Library | Origin::Marker, _) => Owner::Nobody,
            (Origin::Guest, Some(section)) if section.is_internal() => Owner::Nobody,
            _ if self.is_guests_library() => Owner::Nobody,
            (Origin::Guest, _) => Owner::User,
            _ => self.owner_of_native_code(),
        }
    }

    fn owner_of_native_code(&self) -> Owner {
        let module = self.code.as_ref().map_or("", |code| code.module.file_name());
        if let Some(section) = &self.section {
            return match source::in_dependency(section.source()) {
                Some((package, _)) => Owner::Dependency(package.to_owned()),
                None if self.author == Author::Dependency => Owner::Dependency(module.to_owned()),
                None => Owner::User,
            };
        }
        let path = path::plain(&self.name);
        match (self.author, path.split_once("::").map(|(root, _)| root)) {
            (Author::User, _) | (Author::Unknown, Some(_)) => Owner::User,
            (Author::Unknown, None) => Owner::Nobody,
            (Author::Dependency, root) => Owner::Dependency(root.unwrap_or(module).to_owned()),
        }
    }
}
